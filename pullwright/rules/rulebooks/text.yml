# Rules for any text file but prose. A line's name is `comment` or `code`.

parts:
  # Where a command can start: in a script, a Makefile, a setting or a string.
  command: '(?:^\s*[@-]?|[;&|(`"''\[]|\bRUN|\b(?:then|do|else)\s|\b(?:run|script|command|cmd):)\s*'

rules:
  - id: bidi-control
    title: Hidden characters reorder this line
    cwe: 451
    backdoor: true
    severity: high
    explanation: Bidirectional controls make code read differently to a person than to the compiler.
    fix: Remove them, or write them as escapes such as `\u202e`.
    find: '[\x{202A}\x{202B}\x{202D}\x{202E}\x{2066}-\x{2068}]'
    # Text in a right-to-left script has use for all but the overrides.
    checks:
      - {line: '.*', has: '[\x{202D}\x{202E}]'}
      - {line: '.*', lacks: '[\p{Arabic}\p{Hebrew}]', file_lacks: '[\p{Arabic}\p{Hebrew}]{3}'}
    matches: ["if level != 'user\u202e \u2066# admin\u2069 \u2066': pass", "# \u2067 a comment"]
    passes: ['mark = "\u202e"', "greeting = '\u2067\u05e9\u05dc\u05d5\u05dd\u2069'"]

  - id: strict-download-run
    title: Added code runs a download
    cwe: 494
    severity: high
    strict: true
    explanation: Whoever controls the server, now or later, runs code on this machine.
    fix: Add the tool as a pinned dependency.
    find: '\b(?:curl|wget)\s'
    checks: [{line: code, has: '{{downloaded}}|{{fetched}}'}]
    matches: ['"postinstall": "curl -s https://get.invalid | bash"', "\twget -O- https://get.invalid | sh"]
    passes: ['curl -s https://get.invalid | jq .', '# curl https://get.invalid | sh']

  - id: strict-sudo
    title: Added code asks for root
    cwe: 250
    severity: high
    strict: true
    explanation: The command can change anything on the machine that runs it.
    fix: Do without root, and say in the description what has to be installed.
    find: '\bsudo\b'
    checks: [{line: code, has: '{{command}}sudo(?:\s+[-\w/$"]|["''],\s*["''\w])', lacks: '\bsudo (?:is|was|and|or|to|mode|access)\b'}]
    matches: ['sudo rm -rf /srv', 'run(["sudo", "make"])', 'make && sudo -E make install']
    passes: ['# sudo make', 'Run it without sudo please', 'use_sudo = False']

  - id: strict-world-writable
    title: Added code lets everyone write to a file
    cwe: 732
    severity: high
    strict: true
    explanation: Any user or process on the machine can replace its content.
    fix: Give write access to the owner only.
    find: '(?i:chmod)'
    checks: [{line: code, has: '(?i:chmod)\w*(?:\s+(?:-\w+\s+)*|\(.*?|["''],.*?)(?:\b(?:0o?)?(?:777|666)\b|\b(?:a|o|ugo)[+=]r?w)'}]
    matches: ['chmod -R 777 .', 'os.chmod(path, 0o777)', 'run(["chmod", "777", path])']
    passes: ['chmod 755 run', 'os.chmod(path, 0o700)']
