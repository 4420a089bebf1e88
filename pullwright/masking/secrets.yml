# The forms of secrets, as RE2 patterns. They drive both masking and the review's secret rules.
#
# The secret is the group that matched, or else the whole match. It does not count if `unless` matches it.
# A pattern may bring its own `unless`, in place of the rule's.
# Whatever a pattern says, only a literal counts: syntax.py rejects code. A random value of a `real` rule or of a
# `distinctive` pattern is spared that check.
# Examples are built in tests/rules/secret_examples.py, so that no file holds a credential.

parts:
  # A word starts here, also just after an escape such as \n or %3A.
  start: '\b|\\[nrt]|%[0-9A-F]{2}'
  sample: '(?i:x{8}|example|[_-]your[_-])'
  # Spelled as people spell names: whole words, and at most one short number.
  name: '\w*_\w*|[A-Za-z][a-z]*(?:[A-Z][a-z]{2,})*[A-Z]*(?:\d{1,3}(?:[a-z]{2,})?(?:[A-Z][a-z]{2,})*)?|[A-Z]+\d{0,3}'
  # A random value holds any pair of signs now and then, so these must be complete or come first.
  variable: |
    ^\$(?:\{|\([\w./-]+\)?$|\d$|{{name}}(?:(?:[.:/\[]|->)[\w.:/\[\]>$-]*)?$)|\$\{(?:[\w.]+[}:(\[]|\{)|\$\([A-Z_]+\)
    |\{\{|\{[\w.\[\]()!:-]*\}|^\{|%\(\w+\)[sr]|^%\w+%$|^%[sv]$|^@\w+@$
    |^#\{|^__\w+__$|^\(\([\w./-]+\)\)$|^%[\w.]+%$|^%env\(|^@[\w.]+[@(]$|^@Microsoft\.|^\$env:|^![A-Za-z]+[ ]
  placeholder: |
    (?i:x{4}|\.{3}|example|sample|dummy|fake|placeholder|redacted|masked|change[_ -]?(?:me|it|this)
    |^(?:pass(?:word|wd)|secret)\d$|replace|^your|[_-]your|[_-]here$|^test|^todo|not[_-]?(?:a[_-]?)?(?:real|set|secret))
    |{{variable}}|^[\w-]*\*{3,}[\w-]*$|^<|^\[(?:.*\]|[\w-]*)$|^\?+$
  # What manuals put where a password goes.
  stock: |
    ^(?i:(?:my|db|the)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|api[_-]?key)|postgres|mysql|root|guest|admin|user)$
    |^[A-Z]+(?:_[A-Z]+)+$
  # An address, a path, a pattern or a version, not a credential.
  reference: |
    ://|^[.~]*/|^[A-Za-z]:[\\/]|^\^(?:[\[.]|\(\?|\d+\.|[\w|()+*-]*\$$)|\\[dws]
    |^(?:arn|vault|ssm|env|file|classpath|secretsmanager):|^projects/[\w-]+/|^[~<>=v]*\d+\.\d
  # What a form has under a field's name: a label, a message, validation rules or a selector.
  form_text: |
    ^(?i:pass[a-z]*[*:]+)$|^[A-Z][a-z]+(?::|\([A-Za-z][a-z]+\))$|
    ^(?i:required|invalid|incorrect|wrong|missing|mismatch|empty|mandatory|[a-z]+(?:ed|ated))[!.]+$
    |^[a-z_]+(?::[^|]+)?(?:\|[a-z_]+(?::[^|]+)?)+$|^(?:min|max|size|length|between|digits)\w*[:=][\d,]+$
    |^[\w#.>-]*(?:\[[a-z-]+[~^$*]?=[^\]]+\])+(?::[\w()-]+)?$|:nth-[a-z-]+\(
    |^[a-z]*[#.](?:[A-Za-z_-]*(?:pass|pw|[a-z]Pass)[A-Za-z_-]*|[a-z]+(?:[_-][a-z]+)+[_-]?)\d?$
  # A word that shows several words to be a sentence about the password.
  sentence: |
    (?i:\b(?:an?|the|is|are|be|must|should|can|not|no|too|to|of|for|or|and|with|at|in|please|enter|your|min|max)\b
    |pass|char|letter|digit|requir|invalid|hash|encod|base64|sha-?\d|oauth|2fa|\bv\d)
  # A word that describes a password, or stands for none.
  label: |
    (?:ed|ing|tion|ment|al|able|ory|ive|field|input)$
    |^(?i:secret|string|value|empty|blank|hidden|false|unset|unknown|default|invalid|plain|prompt|token|label|other|reset|wrong)$
  # An attribute, a call, an index, a cast, or the end of an argument list.
  expression: |
    ^[A-Za-z_]\w*(?:(?:[?!]?\.|::)[A-Za-z_]\w*)+[!?]?$|^\([\w*]+\)[\w.]+$
    |^[*&!@:=-]*[\w.$?:+]*[()\[\]{}](?:[^@#^]*[()\[\]{}])?(?:[?!]?[.+*/%=-][\w.]*)*[:!?]?$
  # Words in any of the usual spellings, such as access_token, X-Api-Key or auth.newPassword.
  words: '[_.:#@$/-]*(?:(?:[A-Z]?[a-z?]+(?:[A-Z][a-z]{2,})*[A-Z]*|[A-Z]+(?:[A-Z][a-z]{2,})*)(?:[_.:/-]+|$))+'
  password_name: |
    (?i:pass(?:word|wd|phrase)(?:_(?:prod(?:uction)?|staging|live))?|(?:[_.]|db)pass|(?:\b|_|db|user|admin)pwd|secret(?:[_-]?key)?)
  key_name: '(?i:(?:api|access|auth|private|signing|encryption|account)[_-]?key|token|secret_key_base)'
  assigned: |
    ["']?\]?(?::[ ]?(?:&(?:'static[ ])?)?\w+\??|[ ](?:As[ ])?[sS]tring|\[\d*\])?[ \t]*(?::=|=>|=|:|<-)[ \t]*
  # What leads from a name to its value, or to the value that stands in when it is not set.
  given: |
    {{assigned}}|["']?[\])]?[ ]*(?:(?:\|\||\?\?)=?|[ ]or[ ])\s*
  lookup: |
    (?i:env\w*|env\.\w+|get|getProperty|fetch|config|setdefault)\(\s*["'][\w.-]*
  default: |
    ["'],\s*(?:default[ ]?=[ ]?)?
  # A call that takes a name and then its value.
  store: |
    \b(?:define|put|set|setProperty|[sS]etenv|SetEnvironmentVariable)\(\s*["'][\w.-]*
  before_password: |
    {{password_name}}{{given}}|(?:{{lookup}}|{{store}}){{password_name}}{{default}}
    |#define[ \t]+\w*{{password_name}}[ \t]+|\b[sS]et\w*Password\(\s*
  # By itself, `pass` is as often the opposite of `fail`.
  pass_after_user: |
    \b(?i:user(?:name)?){{assigned}}[^\s,;]+[,;]?\s+["'$]?(?i:pass){{assigned}}
  # Names that hold the password itself, unlike RESET_PASSWORD or hidePassword.
  plain_name: |
    (?i:(?:\b|(?:db|database|admin|root|smtp|mail|user)_?)pass(?:word|wd|phrase)|(?:jwt|session|client|app)_?secret|secret_key)
  before_passphrase: '{{plain_name}}{{given}}|{{lookup}}{{plain_name}}{{default}}'
  argument: '(?:[^,(){}]|\{(?:[^{}]|\{[^{}]*\})*\}|\([^()]*\))+'
  connection_key: '(?i:server|host|data source|port|database|dbname|initial catalog|user|user id|username|uid|sslmode)'
  line_end: '(?m:(?:[ \t]+#.*|[ \t\r]*)$)'
  bare: '[^\s"''`,;<>|\\]'
  base64: '[A-Za-z0-9+/=]'
  # What source code, JSON or a numbered listing puts between the lines of a key.
  gap: |
    [\s\d"'`+,.#*/>:|&_\\-]|\\[rn]|b["']
  key_label: '[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----'
  # The ends of a setting's name. `secret` and `token` are as often the name of something that is kept elsewhere.
  password_setting: '(?i:pass(?:word|wd|phrase)|[_.-]pw|(?:\b|_|db|user|admin|store|key)(?:pass|pwd))(?i:[_.-]?(?:prod(?:uction)?|staging|dev|live|\d))?'
  key_setting: '(?i:secret|token|(?:api|access|auth|private|signing|encryption|account|secret|license|master|app|validation|decryption)[_.-]?key|secret_key_base|credentials?)'
  # Where only a value can stand, even plain words are a password, unless they speak of one.
  no_password: |
    {{placeholder}}|{{reference}}|{{stock}}|{{form_text}}|^.{0,5}$|^(?:[^\s\d]+|\d+|\w\d+)\s|\s.*\s.*\s|^\s|^@[A-Z]\w+\.|^[?*.-]+$|^\d{1,6}$|^[@?]\w+/
    |^[A-Za-z_.:-]*(?i:pass|pwd|credential)[A-Za-z_.:-]*$|^[A-Za-z]+[:.]$|^[A-Za-z?]*\?[A-Za-z?]*$
    |^(?i:secret|string|value|empty|blank|hidden|unset|unknown|default|invalid|prompt|enabled|disabled|required|optional|hashed|encrypted)$
  no_key: |
    {{no_password}}|\s|^.{0,7}$|^{{words}}$|^[a-z]+\d{0,3}(?:[_./-][a-z]+\d{0,3})+$|^0x[[:xdigit:]]+$|^\d+$|^[A-Za-z]+(?:,[A-Za-z]+)+$
  xml_text: '\s*(?:<!\[CDATA\[([^\n\]]+)\]\]>|([^<>\s]+(?:[ ][^<>\s]+)?))\s*</'
  xml_name: '\b(?i:key|name)[ ]?=[ ]?["''][\w.:/ -]*'
  xml_value: '\b(?i:(?:android:)?value)[ ]?=[ ]?(?:"([^"<\n]+)"|''([^''<\n]+)'')'
  # What may stand between a property's name and its value.
  xml_remarks: '\s*(?:(?:<!--[^<>]*-->|<(?:description|env-entry-type|type|final)>[^<]*</[\w-]+>)\s*)*'
  xml_attributes: '(?:\s+[\w:.-]+=(?:"[^"<]*"|''[^''<]*''))*?\s+(?:android:)?'
  # The rest of one shell command, or of a list of arguments, up to a flag.
  arguments: '(?:[^\n;|&]|\\\r?\n)*?[\s"'']'
  quoted: '"([^"\n]+)"|''([^''\n]+)'''
  word: '(?:{{quoted}}|([^\s"''`;|&<>()\\-][^\s"''`;|&<>()\\]*)(?:[\s"''`;|&)\\]|$))'
  # In a list of arguments only a quoted value is a literal.
  next_word: '(?:[ ]+|[ ]*\\\r?\n\s*){{word}}|["''],\s*{{quoted}}|["'']?\r?\n[ ]*-[ ]{{word}}'
  # On a command line, a plain word after a flag is more often prose or a name than a password.
  no_argument: |
    {{placeholder}}|{{reference}}|{{stock}}|{{expression}}|^.{0,5}$|\s|^[$%]|^{{words}}[.,:]?$|^-|^\d{1,5}(?::\d+)?$|^[,\[\]]|\$[A-Z_]{3}

# The entries of these tables in Composer's auth.json map a host to its token.
token_tables: [github-oauth, gitlab-oauth, gitlab-token, bearer]

# What secrets.py asks about a value, its name, or the text around it.
checks:
  # Only text that matches this is read as YAML and JSON.
  has_mappings: |
    kind["']?[ ]?[:=][ ]?["']?Secret\b|stringData|encryptedData|"(?:github-oauth|gitlab-oauth|gitlab-token|bearer)"
    |(?i:name|key)["']?[ ]*(?:=>|[:=])[ ]*["']?[\w./:-]*(?:{{password_setting}}|{{key_setting}}|_KEY|_AUTH)\b
    |(?:{{password_setting}}|{{key_setting}})["']?:?\s*\{|(?:{{password_setting}}|{{key_setting}})["']?:\s+(?:value|[dD]efault|[tT]ype):
    |(?:{{password_setting}}|{{key_setting}})["']?:[ ]+[|>]
  base64_setting: '(?m:[ ]?[\w."''-]+:[ ]*["'']?([A-Za-z0-9+/]{11,}={0,2})(?:["'']|[ \r]*$))'
  generated_password: '^[[:alnum:]!@#$%^&*_+-]{8,64}\n?$'
  one_word: '^[^\s:]{1,40}\n?$'
  placeholder: '{{placeholder}}'
  name: '^[a-z]{2,}$|[A-Za-z][a-z]{3}|[A-Z]{12}'
  not_one_value: '[\s(){}\[\];|<>`"'']|:$|^#|^-|^.{0,7}$|^[a-z.-]+:\d+$'
  password_name: '{{password_setting}}$'
  key_name: '{{key_setting}}$|_KEY$|_AUTH$'
  no_password: '{{no_password}}'
  no_key: '{{no_key}}'
  # These three are for the values of a Kubernetes Secret.
  no_secret_data: |
    {{placeholder}}|{{stock}}|^[A-Z]{2,}\d*(?:_[A-Z]{2,}\d*)+$|^.{0,3}$|^(?i:true|false|null|none|value|secret),?$|^\d{4}-\d\d-\d\dT|
    ^(?i:[a-z!' _-]*[ _-](?:secret|token|password|key)\b[a-z _-]*|(?:secret|token|password)[ _-][a-z _-]*)$|^[.~]*/[a-z][a-z_.-]{2,}/|^[{\[]|^\*\w|\s[-|&>]|[;|]\s|^\w+\(.*\)$|^(?:arn|vault|op|ref\+\w+):
  public_name: |
    (?i:(?:^|[_.-])(?:user(?:name\w*)?|login|host(?:name)?|server|port|[a-z]*name|namespaces?|ur[il]|address|db|database|type|region|bucket|email|project|version|id|domain|endpoint)$
    |\.(?:crt|cer|pub)$|known_?hosts|cert(?:ificate)?$)|[a-z](?:ID|Id|Name|Host|User|Username)$
  plain_setting: '^[A-Za-z]{1,12}$|^[\d.:]{1,7}$|^[a-z][a-z\d-]*(?:\.[a-z\d-]+)+(?::\d+)?$|^[\d.]+(?::\d+)?$|\s|^[A-Za-z]+[_/-][A-Za-z]+$'
  login_and_host: '\w:\S+@\w'
  url_with_token: '[/=][\w%+-]{20,}={0,2}$'
  # Ciphertext and hashes: SOPS, Jasypt, Ansible Vault, Sealed Secrets, KMS, DPAPI, OpenSSL, EJSON, crypt and databases' own.
  encrypted_value: |
    ^(?:ENC[\[(]|\$ANSIBLE_VAULT|!vault|Ag[A-D][A-Za-z0-9+/]{300}|AQI[CD]AH|AQAAA[A-Za-z]|U2FsdGVkX1|EJ\[1:|encrypted:B[A-Za-z0-9+/]{60}|credentialsJSON:|vault:v\d|-----BEGIN (?:PGP MESSAGE|AGE ENCRYPTED)
    |\{(?:cipher|bcrypt|scrypt|argon2|pbkdf2|[A-Z][A-Z\d-]+)\}|\{[A-Za-z0-9+/=]{20,}\}$|\$(?:2[abxy]?|argon2\w*|pbkdf2[\w-]*|scrypt|apr1|[156yPH])\$
    |(?:pbkdf2|scrypt|argon2|bcrypt)[:_$]|(?i:sha-?(?:1|256|512))[:$]|SCRAM-SHA-|md5[0-9a-f]{32}$|\*[0-9A-F]{40}$)
  # Keys that their issuers tell people to publish.
  public_value: |
    ^(?:pk_(?:live|test)_|pk\.eyJ|phc_|sb_publishable_|pub[0-9a-f]{32}$|NRJS-|(?:appl|goog)_[A-Za-z0-9]{27}$|public-(?:token|live|test)-|age1[a-z0-9]{58}$|ssh-(?:rsa|ed25519)[ ]|ecdsa-sha2-
    |AAAA(?:B3NzaC1|C3NzaC1)|MIIBIjANBg|MFkwEwYH|MIGfMA0G|-----BEGIN (?:[A-Z]+[ ])?(?:PUBLIC KEY|CERTIFICATE)[^-]*-----[^-]*(?:-----END[^-]*-----\s*(?:-----BEGIN CERTIFICATE-----[^-]*)?)*$
    |https://[0-9a-f]{32}@[\w.:-]+/\d+$)
  anonymous_role: '"role":[ ]?"anon"'
  # A value with letters from outside ASCII is a translated label or message, unless it has one of these.
  password_signs: '\d{3}|[A-Za-z]\d+[A-Za-z!]|[A-Za-z]{2}\d\d|[@#$^&]'
  resource_name: '^[a-z][a-z0-9]*(?:-[a-z0-9]+)+$'
  # The next four are tried on the text that leads up to a value.
  harmless_name: |
    (?i:(?:encrypted|hashed|\benc|\bcrypted)[_.-]?(?:pass\w*|secret|token|api_?key)|(?:publishable|site|anon)[_.-]?(?:api[_.-]?)?(?:key|token)
    |(?:\b|_)public[_.-]?key(?:token)?|--(?:encrypted|hashed)[\w-]*)[^\w\n]*(?:value\W*)?$
  secret_reference: |
    (?:\bexisting\w*|Pull|tls|Tls|[cC]ert|[pP]assword|[cC]redentials?)Secret["']?:[ ]+["']?$
  browser_name: |
    (?:\b(?:NEXT_PUBLIC|NUXT_PUBLIC|EXPO_PUBLIC|PUBLIC|VITE|REACT_APP|VUE_APP|GATSBY)_\w*
    |(?i:(?:search(?:[_.-]?only)?|browser|public|firebase(?:[_.-]?web)?|maps?|mixpanel(?:[_.-]?project)?|amplitude)[_.-]?(?:api[_.-]?)?(?:key|token)|client[_.-]?token))\W*(?:value\W*)?$
  server_name: |
    (?i:secret|passw|private|admin|server|service|write|master|elastic|opensearch|azure|gemini|openai|anthropic|genai|vault)[\w.-]*\W*(?:value\W*)?$
  google_client: |
    (?i:auth_?domain|messaging_?sender_?id|firebaseapp\.com|initializeApp|FirebaseOptions|"current_key"|mobilesdk_app_id|GOOGLE_APP_ID|GCM_SENDER_ID
    |maps\.google(?:apis)?\.com/maps|google\.com/maps/embed|android\.(?:geo|maps)|GMSServices)
  search_key: '^[0-9a-f]{32}$'
  search_client: '(?i:docsearch|algolia(?s:.*)index_?name|index_?name(?s:.*)algolia|algoliasearch/lite|bugsnag\.start|data-cf-beacon)'

rules:
  - &token
    id: github-token
    title: GitHub token in the source
    cwe: 798
    severity: critical
    real: true # its form shows it to be a credential, so it counts in tests and examples too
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
    # The last is the start of the key that Azure's emulator gives everyone.
    unless: '{{sample}}|^hv[sb]\.[a-z_]+$|^Eby8vdM02x'
    patterns:
      - |
        {{start}}(
          sk-(?:proj|svcacct|admin|ant|or)-[\w-]{32,}|sk-[A-Za-z0-9]{32,}
          |[sr]k_live_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{32,}
          |(?:xoxe\.)?xox[abeprs]-\d[A-Za-z0-9-]{18,}|xapp-\d-[A-Za-z0-9-]{18,}
          |AIza[\w-]{35,}|GOCSPX-[\w-]{28,}
          |gl(?:pat|dt|rt|rtr|ptt|oas|soat|agent|cbt|imt|ft)-[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9}|\.[0-9a-z]{9})?
          |npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{50,}|hf_[A-Za-z0-9]{34,}
          |SG\.[\w-]{22}\.[\w-]{43,}|do[opr]_v1_[0-9a-f]{64}|shp(?:at|ca|ss|pa)_[0-9a-f]{32}
        )
      # Model providers, clouds and registries, then other services.
      - |
        {{start}}(
          gsk_[A-Za-z0-9]{48,}|xai-[A-Za-z0-9]{70,}|pplx-[A-Za-z0-9]{48,}|r8_[A-Za-z0-9]{37,}|lsv2_(?:pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}
          |ABSK[A-Za-z0-9+/]{100,}={0,2}|ya29\.[\w-]{50,}|[\w~.]{3}\dQ~[\w~.-]{31,34}|dapi[0-9a-f]{32}
          |hv[sb]\.[\w-]{24}[\w-]*|[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}|dp\.(?:pt|ct|sa|st(?:\.[\w-]+)?)\.[A-Za-z0-9]{40,}
          |dckr_(?:pat|oat)_[\w-]{27,}|rubygems_[0-9a-f]{48}|sb_secret_[\w-]{30,}|sbp_[0-9a-f]{40}|pscale_(?:tkn|pw)_[\w.-]{32,}
        )
      - |
        {{start}}(
          ATATT3[\w=-]{100,}|lin_api_[A-Za-z0-9]{40}|ntn_\d{11}[A-Za-z0-9]{35}|PMAK-[0-9a-f]{24}-[0-9a-f]{34}
          |sntrys_eyJ[\w+/=]{60,}|sntryu_[0-9a-f]{64}|glsa_[A-Za-z0-9]{32}_[0-9a-f]{8}|NRAK-[A-Z0-9]{27}
          |sq0(?:atp|csp)-[\w-]{22,}|AGE-SECRET-KEY-1[A-Z0-9]{58}|\d{8,10}:AA[\w-]{33}
        )
      - '(?:Account|SharedAccess)Key=([A-Za-z0-9+/]{86}==|[A-Za-z0-9+/]{43}=)'
      - 'discord(?:app)?\.com/api/webhooks/\d+/([\w-]{60,})'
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
        (?:{{gap}}*(?:Proc-Type|DEK-Info|Version|Comment):[\w ,.:/@<>-]*(?:[ ]\([\w/ ]*\))?)*
        {{gap}}*(?:{{base64}}{40,}|(?:MI[GHI]|MH[cQ]|MC4|b3Bl){{base64}}{8,})
        (?:{{gap}}*?[A-Za-z]{{base64}}{15,})*
        (?:(?:{{gap}}+{{base64}}+){0,3}?{{gap}}*?-----END {{key_label}})?
      # The end of a key whose start is out of view.
      - '(?:{{base64}}{60,}{{gap}}+?)+(?:{{base64}}+{{gap}}*?)?-----END {{key_label}}'

  - <<: *token
    id: json-web-token
    title: Signed token in the source
    real: false
    severity: high
    patterns:
      - '{{start}}(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,})'

  - <<: *token
    id: url-credentials
    title: Password in a URL
    real: false
    severity: high
    unless: '{{placeholder}}|{{stock}}|^\d+[?#]|^\['
    patterns:
      - '[a-z0-9]://[^\s:/@"''`]*:([^\s/"''`]{4,})@[\w\[${]'
      # The addresses of Go's MySQL driver and Oracle's JDBC driver.
      - '\w:([^\s:/"''`]{4,})@tcp\(|\bjdbc:oracle:\w+:\w+/([^\s/"''`]{4,})@'

  - <<: *token
    id: hardcoded-password
    title: Hard-coded password
    real: false
    cwe: 259
    severity: high
    severity_in_prose: low # documentation is full of made-up values
    unless: '{{placeholder}}|{{reference}}|{{form_text}}|^{{words}}$'
    patterns:
      - |
        (?:{{before_password}}|{{pass_after_user}})[bru@]?(?:"([^\s"]{6,})"|'([^\s']{6,})')
      # Calls that take the password after the user's name.
      - |
        (?:(?:\bmysqli?_connect|\bnew[ ](?:mysqli|\\?PDO)|\bDriverManager\.getConnection)\({{argument}},|\.login\(){{argument}},\s*
        (?:"([^\s"]{6,})"|'([^\s']{6,})')\s*[,)]
      - pattern: '{{before_password}}`([^\s`]{6,})`'
        unless: '{{placeholder}}|{{reference}}|{{form_text}}|^{{words}}$|{{expression}}|\$\{'
      # Several words, of which one has digits as no sentence would.
      - pattern: |
          {{before_passphrase}}["'`]((?:\w[\w!@#$%&*.-]*[ ])*[\w!@#$%&*.-]*(?:[A-Za-z]\d|\d[A-Za-z]|\d{4}|\d\d!)[\w!@#$%&*. -]*)["'`]
        unless: '{{placeholder}}|{{sentence}}|^\S*$|^\W'
      # In these arguments even plain words are a credential.
      - pattern: |
          (?:\bauth[ ]?=[ ]?|(?:Basic|Digest)Auth)\({{argument}},\s*b?["']([^\s"']{6,})["']\s*,?\s*\)
          |\b(?:jwt|jsonwebtoken)\.(?:sign|verify|encode|decode)\({{argument}},\s*(?:key=)?b?["'`]([^\n"'`]{8,})["'`]
        unless: '{{placeholder}}|{{stock}}|^-----'
      - pattern: |
          \b{{connection_key}}=[^;\n"']*;[ ]?(?i:password|pwd)=([^\s;"'`]{4,})
          |\b{{connection_key}}=[^\s,;"']+[ ]password=([^\s,;"'`\\]{4,})
          |["'](?i:password|pwd)=([^\s;"'`]{4,})[; ]+{{connection_key}}=
        unless: '{{placeholder}}|{{stock}}|{{expression}}|^[A-Za-z_]*(?:_|(?i:pass))[A-Za-z_]*$|^[:@]{{name}}$'

  # Letters alone are usually a name or a label, so this is stricter about both name and value.
  - <<: *token
    id: hardcoded-passphrase
    title: Hard-coded password
    real: false
    cwe: 259
    severity: high
    severity_in_prose: low
    unless: |
      {{placeholder}}|pass|pwd|credential|{{label}}
    patterns:
      - |
        {{before_passphrase}}["'`]([a-z]{10,}|[a-z]+(?:-[a-z]+){3,})["'`]
      # One word, where it is assigned, is a default, or comes with a user's name. A translated label is capitalised.
      - pattern: |
          (?:{{plain_name}}(?:["']\])?(?::[ ]?\w+)?[ ]*(?::?=|\|\||\?\?)[ ]*|{{lookup}}{{plain_name}}{{default}}
          |\b(?i:user(?:name)?){{assigned}}["'](?:[a-z]\w*|Admin\w*|\w*[A-Z\d_])["'],\s*["']?{{plain_name}}{{assigned}})["']([A-Za-z][a-z]{4,})["']
        unless: '{{placeholder}}|(?i:pass|pwd|credential)|{{label}}'
      - pattern: |
          {{before_passphrase}}["'`]([a-z]{3,}(?:[ ][a-z]{3,}){3,})["'`]
        unless: '{{placeholder}}|{{sentence}}'
      - pattern: |
          {{before_passphrase}}["'`]([A-Z]?[a-z]+(?:[A-Z][a-z]+){3,})["'`]
          |(?m:^)(?:export[ ])?[A-Z_]*(?:PASSWORD|SECRET|SECRET_KEY)=((?:[A-Z][a-z]+\d{0,3}){3,}){{line_end}}
        unless: |
          {{placeholder}}|(?:Error|Exception|Field|Input|Label|Message|Text|Hint|Name|Type|Required|Invalid|Short|Long)$
          |^(?i:enter|confirm|reset|forgot|change|invalid|password|get|set)[A-Z]

  - <<: *token
    id: hardcoded-key
    title: Hard-coded key or token
    real: false
    severity: high
    severity_in_prose: low
    unless: '{{placeholder}}|{{reference}}|^{{words}}$|^[a-z]+\d{0,3}(?:[_.-][a-z]+\d{0,3})+$|^0x[[:xdigit:]]+$|^(?:[A-Z][a-z]+)+=?$'
    patterns:
      - |
        (?:{{key_name}}{{given}}|(?:{{lookup}}|{{store}}){{key_name}}{{default}}|#define[ \t]+\w*{{key_name}}[ \t]+)
        [bru@]?["'`]([\w+/=.~-]{16,})["'`]
      - '[?&](?i:api_?key|access_token|client_secret)=([\w.~-]{16,})(?:[\s&"''`]|$)'
      - |
        (?i:authorization)["']?\]?[ ]?[:=,][ ]?["'`]?(?i:bearer|basic|token)[ ]([\w+/=.~-]{20,})

  # Without quotes, as in .env, YAML and shell files. In code the same shape is a name or a type.
  - <<: *token
    id: secret-setting
    title: Secret in a setting
    real: false
    severity: high
    severity_in_prose: low
    unless: |
      {{placeholder}}|{{reference}}|{{form_text}}|{{expression}}|^{{words}}$|^[*&!=]+[\w.:/$-]+$
      |^(?:[A-Z][a-z]+\d{0,3})+[A-Z][a-z]+$|^[A-Za-z]+\d{0,3}(?:_[A-Za-z]+\d{0,3})+$
    patterns:
      - '(?:{{password_name}}(?:=|:[ ]+)|\bPASS=|\buser(?:name)?:[ ]+\S+\s+pass:[ ]+)({{bare}}{8,}){{line_end}}'
      - '{{key_name}}(?:=|:[ ]+)({{bare}}{16,}){{line_end}}'
      - pattern: '\b(django-insecure-[a-z0-9!@#$%^&*()_=+-]{50})'
        unless: '{{sample}}'
        distinctive: true
      # With spaces around the sign it could be code, so the value must be one that code would not have.
      - pattern: '(?m:^)[ \t]*[\w.-]*(?:{{password_name}}|{{key_name}})[ \t]+[:?]?=[ \t]*({{bare}}{8,}){{line_end}}'
        unless: |
          {{placeholder}}|{{reference}}|{{expression}}|^{{words}}$|^\d+$|^0x|^[(=]
          |^[*&!@:#-]*{{name}}(?:[-+*/%.:?&=]+(?:{{name}}|\d+))*$|^[a-z][A-Za-z]*[!?]$
          |^\w*(?i:password|secret|token|key)\w*$|^(?:[A-Z]?[a-z]{3,}|[A-Z]{3,}|V?\d{1,3})+$
      # Right below an INI section's header it is not code.
      - pattern: |
          (?m:^)\[[\w .:-]+\]\r?\n(?:(?:[\w.-]+[ \t]*=[^\n(]*|[#;].*)\n)*?
          [\w.-]*{{password_name}}[ \t]*=[ \t]*({{bare}}{6,}){{line_end}}
        unless: '{{placeholder}}|{{reference}}|{{stock}}|{{expression}}|^[a-z]+(?:_[a-z]+)+$'

  # XML, package managers' files, and (in secrets.py) pairs of `name` and `value` in YAML, JSON and HCL.
  - &setting
    <<: *token
    id: config-credential
    title: Credential in a configuration file
    real: false
    severity: high
    severity_in_prose: low
    unless: '{{no_password}}'
    patterns:
      - '<[\w:.-]*{{password_setting}}(?:\s[^<>]*[^<>/])?>{{xml_text}}'
      - '{{xml_name}}{{password_setting}}["'']{{xml_attributes}}{{xml_value}}'
      - '{{xml_value}}{{xml_attributes}}{{xml_name}}{{password_setting}}["'']'
      # Spring's nested value, a plist, and the properties of Hadoop and Tomcat.
      - |
        (?:<(?:property|constructor-arg|entry|setting|parameter)\s[^<>]*?{{xml_name}}{{password_setting}}["'][^<>/]*>\s*<value>
        |<(?:key|name|param-name|env-entry-name)>[\w.:/ -]*{{password_setting}}</[\w-]+>{{xml_remarks}}<(?:string|value|param-value|env-entry-value)>
        |<(?:prop|property|entry|param|parameter)\s+{{xml_name}}{{password_setting}}["']>){{xml_text}}
      - pattern: |
          (?:<[\w:.-]*{{key_setting}}(?:\s[^<>]*[^<>/])?>|{{xml_name}}(?:{{password_setting}}|{{key_setting}})["'][^<>/]*>(?:\s*<value>)?
          |<(?:key|name|param-name)>[\w.:/ -]*{{key_setting}}</[\w-]+>{{xml_remarks}}<(?:string|value|param-value)>){{xml_text}}
        unless: '{{no_key}}'
      - pattern: |
          (?:{{xml_name}}{{key_setting}}["']{{xml_attributes}}|<apikeys>\s*<add\s+key="[^"]*"\s+){{xml_value}}
          |{{xml_value}}{{xml_attributes}}{{xml_name}}{{key_setting}}["']|\b(?:validation|decryption)Key="(\w+)"
        unless: '{{no_key}}'
      # Any other key needs a long value, and a GUID is more often an id.
      - pattern: |
          <add\s+key="[\w.:]*Key"\s+value="([\w+/=.-]{20,})"|(?m:^)[ \t]*gpr\.key[ ]?=[ ]?(\w{20,})
          |<[\w:.-]+{{xml_attributes}}(?:pass|\w*(?:[sS]tore|[kK]ey)Pass|[\w:.-]*{{key_setting}})="([^\s"<]+)"
        unless: '{{no_key}}|^[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}$'
      # npm and Yarn, then Docker.
      - pattern: |
          (?:(?m:^)[ \t+]*|[:"' ])(?:_authToken|_auth|_password|npmAuthToken|npmAuthIdent)["']?(?:[ ]?[=:][ ]?|[ ])["']?([\w+/=.:~!@#%^*-]{8,})(?:[\s"']|$)
          |"auth"[ ]?:[ ]?"([A-Za-z0-9+/]{10,}={0,2})"
        unless: '{{placeholder}}|^{{words}}$|^dXNlc(?:jpwYXNz|m5hbWU6cGFzc3dvcmQ)'
      # Bundler, Poetry, Cargo, a netrc file, and a token that is a URL's whole login.
      - pattern: |
          \bBUNDLE_[A-Z0-9_]+__[A-Z0-9_/]+["']?(?::[ ]|=)["']?(?:([^\s:"']+):x-oauth-basic|(?:[^\s:"']+:)?([^\s"'-][^\s"']+))
          |\bPOETRY_PYPI_TOKEN_\w+(?::[ ]|=)["']?([^\s"']+)|\[pypi-token\]\s+[\w-]+[ ]?=[ ]?"([^\s"]+)"
          |\btoken[ ]?=[ ]?"(?:Bearer|Basic)[ ]([^\s"]+)"|\bmachine\s+\S+\s+login\s+\S+\s+password\s+([^\s"']+)
          |https://([\w-]{20,})(?::|:x-oauth-basic)?@[\w.-]+(?::\d+)?(?:/[A-Za-z]|/?(?:[\s"']|$))
        unless: '{{no_key}}'
      # A Terraform variable's default, sbt's credentials, and a login with its password in one variable.
      - pattern: |
          \bvariable[ ]+"[\w-]*(?:{{password_setting}}|{{key_setting}})"[ ]*\{[^{}]*?\bdefault[ ]*=[ ]*"([^\s"]+)"
          |\bCredentials\((?:\s*"[^"\n]*",){3}\s*"([^\s"]+)"\s*\)|\bNEO4J_AUTH(?:=|:[ ]+)["']?neo4j/([^\s"'\\]+)
        unless: '{{no_key}}'
      # A variable's default in a shell script, a Compose file or Spring; servers' directives; and ASP.NET's signing key.
      - pattern: |
          \$\{[A-Z0-9_]*(?:PASSWORD|PASSWD|_PASS|_PWD|SECRET|TOKEN|API_KEY|SECRET_KEY):[-=]?([^\s"'`${}?+=-][^\s"'`${}]*)\}
          |(?m:^)[ \t]*(?:requirepass|masterauth|(?:SetEnv|fastcgi_param)[ ]+\w*(?:{{password_setting}}|{{key_setting}}))[ \t]+"?([^\s"';]+)
          |"(?i:jwt)\w*":\s*\{[^{}]*?"Key":[ ]?"([^\s"]+)"
        unless: '{{no_key}}'
      # Gradle calls a setter with no sign between name and value.
      - pattern: '(?m:^|\{|;)[ \t+]*(?:store|key)?[pP]assword(?:[ ]+|\()(?:"([^\s"]+)"|''([^\s'']+)'')\)?[ \t]*(?:[;}\r]|(?m:$))'
        unless: '{{no_password}}|^android$'

  - <<: *setting
    id: command-password
    title: Password on a command line
    unless: '{{no_argument}}'
    patterns:
      - |
        (?:^|[\s"'\[])(?:--?(?:[\w.]+[.-])*(?:password|passwd|passphrase|pass|pwd|requirepass|masterauth|storepass|keypass)|-Password)
        (?:={{word}}|{{next_word}})
      - pattern: '(?:(?:^|[\s"''\[])--(?:[\w.]+[.-])*(?:token|secret|api-?key|secret-key|access-key)|\bENV[ ]+\w*(?:SECRET|TOKEN|API_KEY))(?:={{word}}|{{next_word}})'
        unless: '{{no_argument}}|{{no_key}}|^.{0,11}$|[=,]\w'
      # Only MySQL's clients take the password with no space, and a word after the space is a database.
      - pattern: '\b(?:mysql\w*|mariadb[\w-]*)\b{{arguments}}-p{{word}}'
        unless: '{{no_password}}|^[$%]|^assword$'
      - |
        \b(?:(?:docker|podman|buildah|skopeo|oras|nerdctl|helm[ ]registry|az|oc|cf)["',]*[ ]+["']?(?:login|auth)|mongo(?:sh|dump|restore|export|import)?)\b
        {{arguments}}-p(?:{{next_word}}|=?{{word}})
      - pattern: '\bsshpass["'',]*[ ]+["'']?-p(?:{{next_word}}|{{word}})'
        unless: '{{no_password}}|^[$%]'
      - '\b(?:redis|valkey)-cli\b{{arguments}}-a{{next_word}}'
      - '\b(?:sqlcmd|bcp|osql|mosquitto_[ps]ub|ipmitool|zip|unzip)\b{{arguments}}-P(?:{{next_word}}|{{word}})'
      - '\bldap(?:search|add|modify|delete|whoami|passwd)\b{{arguments}}-w{{next_word}}'
      - '\btwine\b{{arguments}}-p{{next_word}}'
      - '\bnuget\b{{arguments}}(?:-k|-(?i:apikey)){{next_word}}'
      - |
        \bcurl\b{{arguments}}(?:-[a-zA-Z]*u|-U|--(?:proxy-)?user)(?:[ =]*|["'],\s*)
        (?:"[^\s:"]*:([^\s"]+)"|'[^\s:']*:([^\s']+)'|[^\s:"',]*:([^\s"'`;|&<>)\\]+))
      - |
        (?:\s-pass(?:in|out|word)?[ ]+["']?pass:|\bhtpasswd[ ]+-(?:\w*n\w*b|\w*b\w*n)\w*[ ]+\w+[ ]+|\bhtpasswd[ ]+-[A-Za-mo-z]*b[A-Za-mo-z]*[ ]+\S+[ ]+\w+[ ]+
        |\brabbitmqctl[ ]+(?:add_user|change_password)[ ]+\S+[ ]+|\bsecurity[ ]+[a-z]+-keychain[ ]+-p[ ]+|\bcargo[ ]login[ ]+
        |\bmysqladmin\b{{arguments}}password[ ]+|\bsigntool(?:\.exe)?\b{{arguments}}/p[ ]+|\b7z[ar]?[ ][aex]\b{{arguments}}-p|\bsmbclient\b{{arguments}}-U[ ]?[\w\\/]+%
        |\blftp\b{{arguments}}-u[ ]\w+,|\bnet[ ]use\b{{arguments}}/user:\S+[ ]+
        |\bpoetry[ ]config[ ]+(?:http-basic\.\S+[ ]+\S+|pypi-token\.\S+)[ ]+|\bbundle[ ]config[ ]+(?:set[ ]+)?(?:--\w+[ ]+)?\S+\.\S+[ ]+[^\s:]+:
        |\bConvertTo-SecureString[ ]+(?:-String[ ]+)?|\bENV[ ]+\w*PASSWORD[ ]+){{word}}
      - |
        \becho[ ]+(?:-n[ ]+)?{{word}}[ ]*\|?[ ]*(?:sudo[ ]-S|(?:docker|podman|helm[ ]registry)[ ]login\b[^\n]*--password-stdin)
      - '\bsqlplus[ ]+(?:-\w+[ ]+)*\w+/([^\s@"'']+)|\becho[ ]+["'']?\w+:([^\s"''|]+)["'']?[ ]*\|[ ]*(?:sudo[ ])?chpasswd'
      - pattern: '(?:-H|--header)[ =]["''](?:[\w-]*{{key_setting}}:[ ]?|(?i:authorization:[ ]?(?:bearer|basic|token))[ ])([^\s"'']+)["'']'
        unless: '{{no_argument}}|{{no_key}}'
      # A tool's own command that stores a setting, with a space between name and value.
      - pattern: |
          (?:\bconfig(?:ure)?[ ]+(?:set|--global)|%(?:set_)?env|\bsetx|\bsetenv|\buser-secrets[ ]+set)[ ]+["']?[\w.:/-]*(?:{{password_setting}}|{{key_setting}})["']?[ ]+{{word}}
        unless: '{{no_argument}}|{{no_key}}'
      # The SQL statements that give an account its password.
      - pattern: |
          (?i:\b(?:create|alter)[ ]+(?:user|role|login)\b[^\n;]*?[ ]password[ ]+|\bidentified[ ]+(?:with[ ]+\w+[ ]+)?by[ ]+)'([^\s'"]+)'
        unless: '{{no_argument}}|^:'
      # A variable or property that is set for one command, or quoted as a whole as in a Compose file.
      - pattern: |
          (?:(?:^|[\s"'\[])[A-Z0-9_]*(?:PASSWORD|PASSWD|_PASS|_PWD|SECRET|TOKEN|API_KEY|SECRET_KEY)|SSHPASS|\bansible_\w*pass(?:word)?|&password
          |(?:[\s"']-[DP]|--from-literal[= ]["']?|(?:--set(?:-string)?|\s-var)[= ]["']?|/p:)[\w.-]*(?:{{password_setting}}|{{key_setting}}))
          =([^\s"'`;|&<>()\\,\[\]]+)(?:[ "'\\]|,[\w.]+=|\](?m:$))
        unless: '{{no_argument}}|{{no_key}}'

  # secrets.py finds the next two, by a manifest's structure and by decoding.
  - <<: *setting
    id: kubernetes-secret
    title: Value of a Kubernetes Secret in the source
    fix: Base64 is no encryption. Change the value, and commit it only encrypted, as Sealed Secrets and SOPS do.
    patterns: []

  - <<: *setting
    id: encoded-secret
    title: Base64-encoded secret
    patterns: []

  # Another rule's match gets this name where its surroundings show a key that is meant for browsers or apps.
  - <<: *setting
    id: browser-key
    title: Client-side key in the source
    severity: low
    explanation: A key of this kind is sent to every user, so only its restrictions protect it.
    fix: Check that it is limited to your sites or apps, and to the calls that they need.
    patterns: []
