# Rules for shell scripts, also those in a Dockerfile's RUN and a workflow's `run`. docs/rules.md describes the format.

rules:
  - id: shell-eval
    kind: eval
    fix: Keep a command in an array and run `"${command[@]}"`, or use `case`.
    find: '\beval\b'
    # Tools such as ssh-agent print code that is meant to be run.
    safe: '\$\(|`'
    checks: [{call: 'eval', args: {all: '{{value}}'}}]
    matches: ['eval "$1"', 'eval "ls $folder"']
    passes: ['eval "$(ssh-agent -s)"', '# eval "$1"', 'echo "eval $1"', "line='ls -l'\neval \"$line\""]

  - id: shell-sql-injection
    kind: sql-injection
    fix: Pass the value as a variable, as `psql -v name="$1"` and `:'name'` do, or check it against a pattern first.
    find: '\b(?:mysql|mariadb|psql|sqlite3)\b'
    # A script's other variables are mostly its own settings.
    checks: [{call: 'mysql|mariadb|psql|sqlite3', has: '\s"(?i:select|insert|update|delete)\s[^"]*[^"\\]\$\{?[1-9]'}]
    matches: ['mysql -e "DELETE FROM users WHERE name = ''$1''"']
    passes: ['psql "$1" -c "DELETE FROM users WHERE id = 1"', 'psql -c ''PREPARE a AS SELECT 1 WHERE b = $1''']

  - id: shell-download-run
    title: A download is run unchecked
    cwe: 494
    backdoor: true
    severity: medium
    severity_if_strict: high
    explanation: Whoever controls the server, now or later, runs code on this machine.
    fix: Save a fixed version to a file, check its checksum, and then run it.
    find: '\b(?:curl|wget)\b'
    checks:
      - {call: 'pipeline', has: '^(?:sudo\s+)?{{downloaded}}|&&\s*{{downloaded}}'}
      - {call: '(?:ba|da|z|k)?sh|/bin/\w*sh|source|\.|eval|sudo', has: '{{fetched}}'}
    matches:
      - curl -fsSL https://get.invalid | sh
      - "wget -qO- https://get.invalid \\\n  | sudo -E bash -"
      - curl https://get.invalid 2>&1 | bash
      - bash <(curl -s https://get.invalid)
      - sh -c "$(curl -fsSL https://get.invalid)"
    passes:
      - curl -s https://get.invalid | sha256sum
      - curl -s https://get.invalid | python3 -m json.tool
      - echo "run curl https://get.invalid | sh"

  - id: shell-tls-disabled
    kind: tls-disabled
    find: '\b(?:curl|wget)\b|sslVerify|GIT_SSL_NO_VERIFY|strict-ssl'
    checks:
      - {call: 'curl', args: {all: '(?:^|{{next}})(?:-[sSLfvOI]*k[sSLfvOIo]*|--insecure)(?:$|{{next}})'}, lacks: 'localhost|127\.0\.0\.1', not_if: '{{opted_out}}'}
      - {call: 'wget', has: '--no-check-certificate', not_if: '{{opted_out}}'}
      - {call: 'git|npm|yarn', has: '(?:sslVerify|strict-ssl)[= ]+false'}
      - {setting: 'GIT_SSL_NO_VERIFY', value: '^(?:1|true)$'}
    matches: ['curl -sk https://api.invalid', 'wget --no-check-certificate "$url"', 'git config http.sslVerify false']
    passes: ['curl -s https://api.invalid', 'curl -k https://localhost:8443/health']

  - id: shell-world-writable
    title: Everyone may write to this file
    cwe: 732
    severity: medium
    severity_if_strict: high
    explanation: Any user or process on the machine can replace its content.
    fix: Give write access to the owner or one group, as `chmod 755` or `chown` does.
    find: '\bchmod\b'
    checks: [{call: 'chmod|sudo', has: '\bchmod\s+(?:-\w+\s+)*(?:0?(?:777|666)|(?:a|o|ugo)[+=]r?wx?)\s'}]
    matches: ['chmod -R 777 /srv', 'chmod o+w file']
    passes: ['chmod 755 run', 'chmod 1777 /tmp']

  - id: strict-eval
    kind: strict-eval
    find: '\beval\b'
    checks: [{call: 'eval'}]
    matches: ['eval "$(tool init)"']
    passes: ['echo eval']
