# Rules for Dockerfiles. A setting's name is the instruction. RUN also gets the shell's rules.

rules:
  - id: docker-root-user
    title: The container runs as root
    cwe: 250
    severity: medium
    explanation: A fault in the program then gives an attacker root, one step from the host.
    fix: End the last stage with `USER` and an account that has no privileges.
    find: '(?i:\buser\b)'
    checks: [{setting: 'USER', value: '^(?:root|0)(?::\w+)?\s*$', not_after: '(?im:^\s*(?:USER|FROM)\s)'}]
    matches: ["FROM debian\nUSER root\nCMD [\"app\"]"]
    passes: ["USER root\nRUN make install\nUSER app", '# USER root', "FROM debian\nUSER root\nFROM scratch"]

  - id: docker-unchecked-download
    title: A download is added unchecked
    cwe: 494
    severity: medium
    explanation: Whoever controls the server or the connection decides what goes into the image.
    fix: Use HTTPS, and pass `--checksum=sha256:...` to `ADD`.
    find: '(?i:\badd\b)'
    checks: [{setting: 'ADD', value: '^https?://', lacks: '--checksum|\.git\b|api\.github\.com'}]
    matches: ['ADD https://get.invalid/tool /usr/bin/tool']
    passes: ['ADD --checksum=sha256:24454f https://get.invalid/tool /usr/bin/tool', 'ADD app.tar /srv']

  - id: docker-secret-in-image
    title: A secret is kept in the image
    cwe: 538
    severity: medium
    explanation: Whoever can pull the image can read its environment and its build arguments.
    fix: Use `RUN --mount=type=secret` while building, and set the variable when the container starts.
    find: '(?i:\benv\b)'
    checks:
      - {setting: 'ENV', value: '\b\w*(?:PASSWORD|SECRET|SECRET_KEY|TOKEN|API_KEY|ACCESS_KEY)[= ]"?\$'}
    matches: ["ARG NPM_TOKEN\nENV NPM_TOKEN=$NPM_TOKEN"]
    passes: ['ENV DB_PASSWORD changeme', 'ENV TOKEN_FILE=$HOME/token', 'ENV DB_PASSWORD=""']

  - id: docker-tls-disabled
    kind: tls-disabled
    find: 'NODE_TLS_REJECT|GIT_SSL_NO_VERIFY|PYTHONHTTPSVERIFY'
    checks: [{setting: 'ENV', has: '(?:NODE_TLS_REJECT_UNAUTHORIZED|PYTHONHTTPSVERIFY)[= ]"?0|GIT_SSL_NO_VERIFY[= ]"?(?:1|true)'}]
    matches: ["ENV A=1 \\\n    NODE_TLS_REJECT_UNAUTHORIZED=0"]
    passes: ['ENV NODE_TLS_REJECT_UNAUTHORIZED=1']
