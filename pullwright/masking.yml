# The forms of secrets, as RE2 patterns. They drive both masking and the review's secret rules.
#
# The secret is the group that matched, or else the whole match. It does not count if `unless` matches it.
# Examples are built in tests/review/secret_examples.py, so that no file holds a credential.

parts:
  # A word starts here, also just after an escape such as \n or %3A.
  start: '\b|\\[nrt]|%[0-9A-F]{2}'
  sample: '(?i:x{8}|example|[_-]your[_-])'
  placeholder: |
    (?i:x{4}|\*{3}|\.{3}|example|sample|dummy|fake|placeholder|redacted|masked|change[_ -]?(?:me|it|this)
    |^(?:pass(?:word|wd)|secret)\d$|replace|^your|[_-]your|[_-]here$|^test|^todo|not[_-]?(?:a[_-]?)?(?:real|set|secret))
    |\$[{(]|^\$[A-Za-z_]\w*$|^\$\d$|\{\{|\{[\w.\[\]()!:-]*\}|^\{|%\(|^%\w+%$|^%[sv]$|^[<\[]|^@\w+@$|^\?+$
  # An address, a path, a pattern, a hash or a version, not a credential.
  reference: '://|^[.~]*/|^\^|\\[dws]|^\$(?:2[aby]|argon2|pbkdf2|[156])|^(?:pbkdf2|scrypt|arn)[:_]|^[~<>=v]*\d+\.\d|^ENC\['
  # Words in any of the usual spellings, such as access_token, X-Api-Key or auth.newPassword.
  words: '[_.:#@$/-]*(?:(?:[A-Z]?[a-z?]+(?:[A-Z][a-z]{2,})*[A-Z]*|[A-Z]+(?:[A-Z][a-z]{2,})*)(?:[_.:/-]+|$))+'
  password_name: '(?i:pass(?:word|wd|phrase)|[_.]pass|[_.]pwd|secret(?:[_-]?key)?)'
  key_name: '(?i:(?:api|access|auth|private|signing|encryption|account)[_-]?key|token|secret_key_base)'
  assigned: |
    ["']?\]?(?::[ ]?\w+)?[ \t]*(?::=|=>|=|:)[ \t]*
  line_end: '(?m:(?:[ \t]+#.*|[ \t\r]*)$)'
  bare: '[^\s"''`()\[\]{},;<>|\\]'
  base64: '[A-Za-z0-9+/=]'
  # What source code, JSON or a numbered listing puts between the lines of a key.
  gap: |
    [^A-Za-z]|\\[rn]|b["']
  key_label: '[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----'

rules:
  - &token
    id: github-token
    title: GitHub token in the source
    cwe: 798
    severity: critical
    explanation: Anyone who can read the repository or its history can use this credential.
    fix: Revoke it, since deleting the line leaves it in the history. Read the new one from the environment or a secret store.
    unless: '{{sample}}'
    patterns:
      - '(ghs_[A-Za-z0-9]+_eyJ[\w.-]{20,}[\w-]|ghs_\d+_[\w.-]{30,}[\w-]|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9]{22}_\w{40,})'

  - <<: *token
    id: aws-key
    title: AWS key in the source
    patterns:
      - '{{start}}((?:AKIA|ASIA)[A-Z0-9]{16})\b'
      - '(?i:aws_?secret\w*|secret_?access_?key){{assigned}}["'']?([A-Za-z0-9+/]{40})(?:[^\w+/(]|$)'

  - <<: *token
    id: service-token
    title: Access token in the source
    patterns:
      - |
        {{start}}(
          sk-(?:proj|svcacct|admin|ant|or)-[\w-]{32,}|sk-[A-Za-z0-9]{32,}
          |[sr]k_live_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{32,}
          |xox[abeprs]-\d[A-Za-z0-9-]{18,}|xapp-\d-[A-Za-z0-9-]{18,}
          |AIza[\w-]{35,}|GOCSPX-[\w-]{28,}
          |glpat-[\w-]{20,}|npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{50,}|hf_[A-Za-z0-9]{34,}
          |SG\.[\w-]{22}\.[\w-]{43,}|do[opr]_v1_[0-9a-f]{64}|shp(?:at|ca|ss)_[0-9a-f]{32}
        )
      - 'hooks\.slack\.com/services/(T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{20,})'

  - <<: *token
    id: private-key
    title: Private key in the source
    cwe: 321
    unless: '(?i:x{16})'
    patterns:
      # Only key material counts, so code that merely names the header stays readable.
      - |
        -----BEGIN {{key_label}}
        (?:{{gap}}*(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*)*
        {{gap}}*(?:{{base64}}{40,}|(?:MI[GHI]|MH[cQ]|MC4|b3Bl){{base64}}{8,})
        (?:{{gap}}*?[A-Za-z]{{base64}}{15,})*
        (?:(?:{{gap}}+{{base64}}+){0,3}?{{gap}}*?-----END {{key_label}})?
      # The end of a key whose start is out of view.
      - '(?:{{base64}}{60,}{{gap}}+?)+(?:{{base64}}+{{gap}}*?)?-----END {{key_label}}'

  - <<: *token
    id: json-web-token
    title: Signed token in the source
    severity: high
    patterns:
      - '{{start}}(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,})'

  - <<: *token
    id: url-credentials
    title: Password in a URL
    severity: high
    unless: |
      {{placeholder}}|^\d+[?#]
      |^(?i:(?:my|db|the)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|api[_-]?key)|postgres|mysql|root|guest|admin|user)$
      |^[A-Z]+(?:_[A-Z]+)+$
    patterns:
      - '[a-z0-9]://[^\s:/@"''`]*:([^\s/"''`]{4,})@[\w\[${]'

  - <<: *token
    id: hardcoded-password
    title: Hard-coded password
    cwe: 259
    severity: high
    severity_in_prose: low # documentation is full of made-up values
    unless: '{{placeholder}}|{{reference}}|^{{words}}$'
    patterns:
      - |
        {{password_name}}{{assigned}}[bru]?(?:"([^\s"]{6,})"|'([^\s']{6,})')

  # Letters alone are usually a name or a label, so this is stricter about both name and value.
  - <<: *token
    id: hardcoded-passphrase
    title: Hard-coded password
    cwe: 259
    severity: high
    severity_in_prose: low
    unless: |
      {{placeholder}}|pass|pwd|credential|(?:ed|ing|tion|al|able|ory|ive|field|input)$
    patterns:
      - |
        (?:\b|(?i:db|database|admin|root|smtp|mail|user)_?)(?i:pass(?:word|wd|phrase)){{assigned}}
        ["']([a-z]{10,}|[a-z]+(?:-[a-z]+){3,})["']

  - <<: *token
    id: hardcoded-key
    title: Hard-coded key or token
    severity: high
    severity_in_prose: low
    unless: '{{placeholder}}|{{reference}}|^{{words}}$|^[a-z]+\d{0,3}(?:[_.-][a-z]+\d{0,3})+$|^0x'
    patterns:
      - |
        {{key_name}}{{assigned}}[bru]?["'`]([\w+/=.~-]{16,})["'`]
      - |
        (?i:authorization)["']?\]?[ ]?[:=,][ ]?["'`]?(?i:bearer|basic|token)[ ]([\w+/=.~-]{20,})

  # Without quotes, as in .env, YAML and shell files. In code the same shape is a name or a type.
  - <<: *token
    id: secret-setting
    title: Secret in a setting
    severity: high
    severity_in_prose: low
    unless: |
      {{placeholder}}|{{reference}}|^{{words}}$|^[*&!$=]
      |^[A-Za-z_]\w*(?:[?!]?\.[A-Za-z_]\w*)+$|^(?:[A-Z][a-z]+\d{0,3})+[A-Z][a-z]+$
      |^[A-Za-z]+\d{0,3}(?:_[A-Za-z]+\d{0,3})+$
    patterns:
      - '{{password_name}}(?:=|:[ ]+)({{bare}}{8,}){{line_end}}'
      - '{{key_name}}(?:=|:[ ]+)({{bare}}{16,}){{line_end}}'
