# What the rules of all languages share. docs/rules.md describes the format.

parts:
  # Marks in a value. See ../targets.py.
  value: '[\x01\x02]'
  input: '\x02'
  next: '\x1f'
  start: '^|\x1e'
  any: '(?s:.*)'
  # What may come before the last part of a name.
  owner: '(?:.*[.(])?'
  # The other values that a variable may have.
  or_else: '(?:\x1e[^\x1f]*)?'
  shell_script: |
    (?:^|[/\x1e\x1f])(?:(?:ba|da|z)?sh|(?:cmd|powershell)(?:\.exe)?|pwsh){{or_else}}\x1f(?:[^\x1f]*\x1e)?
    (?:-[a-z]*c|/[cCkK]|-Command){{or_else}}\x1f[^\x1f]*{{value}}
  # The request chooses the program.
  program_from_input: '^{{input}}'
  # Text from a request, as against a list or a map that holds some.
  text_from_input: '^[^\x1f]*{{input}}[^\x1f]*$'
  sql: |
    (?:^|[\x1e(;])\s*(?:SELECT\s|WITH\s+\w+\s+AS\s|INSERT\s+(?:OR\s+\w+\s+)?INTO\s|UPDATE\s+\S+\s+SET\s|DELETE\s+FROM\s
    |(?:DROP|TRUNCATE|ALTER)\s+TABLE\s
    |(?i:select\s+(?:\*|count\(\S+\))\s+from\s|select\s+[\w.]+(?:,\s*[\w.]+)*\s+from\s+\S+\s+(?:where|order|join)\s
    |insert\s+into\s+\S+\s*(?:\(|values)|update\s+\S+\s+set\s+\w+\s*=|delete\s+from\s+\S+\s+where\s))
  # Where a parameter could stand, or a column to sort by.
  sql_slot: |
    (?:[\w"`\])]\s*(?:[=<>]|!=|<=|>=)|(?i:\b(?:i?like|in\s*\(|values\s*\([^()]*|order\s+by|limit|offset|between)))
    \s*["']?%?{{value}}|[\s(,=]'[^'\s]*{{value}}
  # A piece that is added to a query.
  sql_clause: |
    (?:^|[\x01-\x03\x1e])(?:
      (?:\s*WHERE|\s+(?:AND|OR|HAVING))\s+\(?\w[\w.]*\s*(?:[=<>]|[!<>]=|I?LIKE|IN)\s*\(?["']?%?
      |\s+(?:ORDER\s+BY|LIMIT|OFFSET)\s+|\s+(?:where|and|or)\s+[\w.]+\s*(?:=|like)\s*'%?
    ){{value}}
  sql_with_value: '{{sql}}{{any}}{{sql_slot}}|{{sql_clause}}'
  # A table's name or a whole condition. It counts only where the query is run.
  sql_with_name: '{{sql}}{{any}}(?i:\b(?:from|join|where|set)\s+)["`]?{{value}}|^\s*(?:INSERT\s+INTO|UPDATE|DELETE\s+FROM|\w+\s+TABLE)\s+["`]?{{value}}'
  # A condition that is handed to a query builder.
  sql_condition: '^[^\x1f]*(?:{{sql_slot}})'
  sql_to_run: '{{sql_with_name}}|{{input}}'
  sql_words: '(?i:\b(?:select|insert|update|delete|where)\b)|\b(?:AND|OR|HAVING|ORDER|LIMIT|OFFSET)\s|\s(?:and|or)\s[\w.]+\s?(?:=|like)\s?'''
  # In a value's trail, a call's name ends with a bracket.
  escaped: '(?i:(?:escape|quote|saniti[sz]e)[\w.]*\(|(?:\b|_)(?:escaped|quoted|saniti[sz]ed))'
  html_escape: '(?i:(?:html|markupsafe|cgi|template)\.(?:html)?escape\w*\(|(?:html_?escape|escape_?html)\w*\(|\bsanitize_text_field\()'
  # These escape the quotes in a value, but put none around it.
  sql_escape: '(?i:(?:escape_?string|addslashes|esc_sql|escape_?sql|quote_string|PQescapeString\w*)\()'
  sql_safe: '(?i:{{escaped}}|(?:identifier|literal)\(|placeholder|\b(?:q|question_?)?marks\b|\bsql\.\w+\(|\w_sql\b|compile\w*[.(]|(?:\.parameter|parameteri[sz]e|(?:add|bind|createNamed)_?param\w*)\()'
  message_call: '(?i:log\w*\.|console\.|\b(?:e?print\w*|puts|warn\w*|debug|info|raise|panic)$|(?:error|exception)f?$)'
  shell_safe: '(?i:{{escaped}}|shlex\.join|shellwords|shelljoin|list2cmdline)'
  html_safe: '(?i:{{escaped}}|purify|(?:encode[\w.]*|clean|htmlspecialchars|htmlentities|esc_\w+|\bh|render_to_string|format_html\w*)\()'
  not_html: '(?i:content.?type)\W{1,6}(?:application/|text/(?:plain|csv)|image/|MediaType\.APPLICATION)'
  # The request decides the host, not just the path.
  host_from_input: '{{start}}(?:\w+://(?:[\w.-]*[\w.-])?)?{{input}}'
  redirect_check: '(?i:allow(?:ed|list)|whitelist|trusted|is_?(?:safe|local|relative|internal|valid)|(?:safe|local|valid\w*|sanitiz\w*|allow)_?(?:redirect|return|next|url)|starts?_?with|has_?prefix|same_?(?:origin|host)|netloc|\.host(?:name)?\b)'
  # The request's own address, and the page that it came from.
  own_url: '(?i:\b(?:req|request)\.(?:original|full_?|base_?)?(?:url|path)\b|\br\.URL\.(?:Path|String|RequestURI)\b|\brefer+er\b)'
  host_check: '(?i:allow(?:ed|list)|whitelist|trusted|is_?(?:safe|private|loopback|global)|validate\w*(?:url|host))'
  path_safe: '(?i:basename|secure_filename|sanitiz|safe_?join|get_?(?:file_?)?name|file_?name\(|\.Base\(|Path\(\)\.(?:name|stem|suffix)\b|ext(?:name|ension)?\(|slug\w*\(|pathinfo\()'
  path_check: '(?i:starts?_?with|has_?prefix|is_relative_to|relative_to|commonpath|IsLocal|strpos|strncmp|["'']\.\.["''/]|allow(?:ed|list)|whitelist)'
  weak_hash: '^(?i:md[245]|sha-?1)$'
  # A hash that only names or compares data, or that a protocol prescribes.
  plain_hashing: '(?i:cache|etag|checksum|fingerprint|thumbprint|websocket|ws_key|accept|gravatar|file_?name|dedup|shard|bucket|content.?md5|[gu]uid|unique|\burl\b|_path\b|for_?security)'
  credential: '(?i:passw|secret|credential)'
  weak_cipher: '^(?i:des|3des|desede|tripledes|rc[24]|arcfour|bf|blowfish)\b|(?i:[/-]ecb)'
  # Names are given in snake case, one a line.
  secret_name: |
    (?m:(?:password|passwd|passcode|secret|token|nonce|(?:\b|_)(?:salt|t?otp|pin|pwd|csrf)|(?:session|auth|reset)_?id
    |(?:api|session|auth|reset|access|private|encryption|recovery|activation)_?key
    |(?:auth|reset|access|verif[a-z]+|confirm[a-z]*|activation|security|sms|login|recovery|backup|invite|mfa|2fa|factor|time)_?code
    )(?:_?(?:number|num|code|value|str|string|key|hash|bytes|chars|digits))?$|^otp_\w+)
  # A variable named just `code` is a one-time code if it has a fixed number of digits.
  code_name: '(?m:^\W?code$)'
  digits: '\b(?:9{4,}|90{3,}|10{4,})\b'
  # The user asked for it.
  opted_out: '(?i:insecure|unsafe|verif(?:y|ied)|validate_?cert|check_?host|self_?signed|strict_?ssl|(?:skip|ignore|disable|no_|allow)\w*(?:ssl|tls|cert|verif))'
  turned_off: '^false$'
  downloaded: '\b(?:curl|wget)\s(?:[^|;&\n]|>&|\S&\S)*\|\s*(?:sudo\s+(?:-\S+\s+)*)?(?:\w+=\S+\s+)*(?:/[\w/]*/)?(?:(?:ba|da|z|k)?sh\b|(?:python3?|perl|ruby|node)\s*(?:-(?:\s|$)|$))'
  fetched: '(?:\b(?:ba|da|z|k)?sh|\bsource|\beval|^\.)\s+(?:-\w+\s+)*["'']?(?:<\(|\$\(|`)\s*(?:curl|wget)\s'

# How values move. A language's own `flow` replaces these, key by key.
flow:
  inputs: null
  not_inputs: null
  handlers: null
  parameter_types: null
  renaming: null
  numbers: |
    (?:^|\.)(?:int|float|bool|len|round|Number|parse(?:Int|Float|Long|Double)|Atoi|Itoa|Parse(?:Int|Uint)|atoi|intval|floatval|absint
    |to_[if]|ToInt\d+|(?:int|long|Guid)\.Parse|Integer|UUID|uuid4|randomUUID|count|size|getpid|toFixed|number_format|Date\.now|Math\.\w+)\(\)$
    |\.(?:[lL]ength|pid)$|^(?:Integer|Long|Double|UUID)\.(?:valueOf|fromString)\(\)$|^strconv\.Parse\w+\(\)$
    |\.(?:equals\w*|[cC]ontains|includes|[sS]tarts[wW]ith|[eE]nds[wW]ith|[iI]ndexOf|exists|isEmpty|length|getSize|getContentLength|hashCode|hexdigest|\w+\?)\(\)$
  number_types: '(?:^|[:\s])(?:u?int(?:8|16|32|64)?|long|float(?:64)?|double|bool(?:ean)?|number|[iu](?:8|16|32|64|size)|Integer|Long|UUID|Guid)(?:\s+\$?\w+)?\s*(?:=.*)?$'
  harmless_calls: 'type=int\b|\.(?:map|fill|repeat|nCopies)\(.*["''`](?:\?|\$\$\{)'
  wrappers: |
    ^(?:_|gettext|str|String|string|StringBuilder|StringBuffer|bytes|compile|Buffer\.from|String\.from|(?:[sS]tring|strings)\.(?:Concat|Join|TrimSpace)|trim|implode)$
    |(?:^|\.)(?:path|posixpath|filepath|posix)\.(?:[jJ]oin|resolve|normalize|normpath|abspath|realpath|expanduser|dirname|Clean)$
    |(?:^|\.)(?:Path|PurePath|File|URL|URI|Uri|Paths\.get|Path\.(?:of|Combine|Join|new)|PathBuf\.from|File\.(?:join|expand_path)|URI\.(?:create|parse))$
    |(?:^|\.)(?:gettext(?:_lazy)?|dedent|unquote|decodeURIComponent|urldecode|atob|b64decode|base64_decode|decode64|text|urljoin|Request|Array|asList|List\.of)$
  validators: |
    \b(?:ctype_(?:alnum|alpha|x?digit)|is_numeric|in_array|isAlphanumeric|isNumeric|isUUID)\(\s*([$\w]+)\s*[,)]
    |\b(\w+)\.(?:is(?:alnum|alpha|digit|identifier)\(|matches\(\s*"[\[^\\])
    |\b(\w+) (?:not )?in (?:[\[({]["']|[A-Z][A-Z_]+\b)|(?:\]|\b[A-Z][A-Z_]+)\.(?:includes|include\?|[cC]ontains|has)\((\w+)\)
    |(?:\b(?:preg_match|re\.match)\(\s*r?["'].?\^[^\n]{1,80}\$\W?\w?["'],|\bfullmatch\((?:[^\n]{1,80},)?|/\^[^\n]{1,80}\$/\w?\.test\()\s*([$\w]+)\s*\)
  converters: |
    (?:^|\.)(?i:(?:url|uri|html|raw_?url|(?:urlsafe_)?b(?:ase)?64_?|json_|hex)?decode(?:uri|base64|string|64)?|unquote_plus|(?:query|path|html)?unescape\w*|fromBase64String)$
    |(?:^|\.)(?:(?:json|JSON|Json\w+|\w*[mM]apper(?:\(\))?|[gG]son(?:\(\))?)\.(?:loads?|parse|Unmarshal|NewDecoder|Deserialize\w*|read(?:Value|Tree)|fromJson))$
    |(?:^|\.)(?:(?:url|querystring|qs|Uri|URI)\.[pP]arse|urlparse|urlsplit|parse_qsl?|URLSearchParams|(?:io|ioutil)\.ReadAll|IOUtils\.toString|(?:Buffered|InputStream|Stream)Reader|(?:Bytes|String)IO|JSONObject)$
    |^(?:list|tuple|dict|set|sorted|reversed|enumerate|next|iter|append|\[\]byte|Object\.(?:keys|values|entries)|Array\.from|Arrays\.stream|Stream\.of|Optional\.of\w*|Objects\.(?:toString|requireNonNull\w*))$
    |^(?:strings\.(?:To|Trim|Replace|Split|Fields|Cut)\w*|StringUtils\.(?:trim|strip|default|lower|upper|substring)\w*|String\.valueOf|Convert\.ToString|Encoding\.\w+\.GetString)$
    |^(?:(?:mb_)?(?:strto(?:lower|upper)|substr)|[lr]trim|ucfirst|ucwords|nl2br|stripslashes|strval|(?:str_i?|preg_)replace|explode|array_(?:values|keys|merge|pop|shift|filter)|reset|end|wp_unslash|strdup|strtok)$
    |(?:^|\.)(?:realpath|Path\.GetFullPath|Server\.MapPath|filepath\.(?:Abs|FromSlash)|Pathname\.new|Rails\.root(?:\(\))?\.join|(?:storage|public|base)_path)$
    |(?:^|\.)(?:html\.escape|htmlspecialchars|htmlentities|\w*escape_string|addslashes|esc_sql)$
  methods: |
    (?i:append|concat|join|joinpath|resolve|[lr]?strip|trim\w*|(?:to_?)?(?:lower|upper)(?:_?case)?|decode|encode|replace(?:all)?|g?sub
    |to_?s(?:tring)?|to_owned|as_str|c_str|clone|into|unwrap|freeze|squish|split|slice|substring|toURL|items|keys|values)

kinds:
  eval:
    title: Text is run as code
    backdoor: true
    cwe: 95
    severity: high
    explanation: The text is compiled and run, so whoever controls it controls the process.
  sql-injection:
    title: SQL is built from a value
    cwe: 89
    severity: high
    explanation: A value that is formatted into a query can change what the query does.
    fix: Leave a placeholder in the query and pass the value as a parameter. Check a table's or column's name against a list.
    safe: '{{sql_safe}}'
    safe_in_quotes: '{{sql_escape}}'
    not_safe: '{{html_escape}}'
    once: true
  command-injection:
    title: A shell runs a command built from a value
    backdoor: true
    cwe: 78
    severity: high
    explanation: The shell reads characters such as `;` and `$()` in the value as further commands.
    safe: '{{shell_safe}}'
    not_safe: '{{html_escape}}|{{sql_escape}}'
  unsafe-deserialization:
    title: Loading this data can run code
    cwe: 502
    severity: high
    explanation: The format can name code to run, so whoever supplies the data controls the process.
  xxe:
    title: XML may load outside entities
    cwe: 611
    severity: high
    explanation: A document can name local files or internal addresses, and the parser will read them.
  xss:
    title: A value reaches HTML unescaped
    cwe: 79
    severity: high
    explanation: Markup in the value runs as script in the browser of whoever views the page.
    safe: '{{html_safe}}'
    not_safe: '{{sql_escape}}|(?:escapeshell\w+|shlex\.quote|(?i:unescape\w*))\('
  path-traversal:
    title: Outside input chooses a file's path
    cwe: 22
    severity: high
    explanation: With `../` or an absolute path, it can reach any file that the process can.
    fix: Keep only the file's name, or resolve the path and check that it is inside the intended folder.
    safe: '{{path_safe}}'
  ssrf:
    title: A request chooses the host to fetch from
    cwe: 918
    severity: high
    explanation: The caller can make the server reach internal services, and cloud metadata with its credentials.
    fix: Check the host against a list of allowed ones, and do not follow redirects.
  open-redirect:
    title: A request chooses where the user is sent
    cwe: 601
    severity: medium
    explanation: A link to this site can then lead to any other, such as a copy of the sign-in page.
    fix: Redirect only to a path on this site, or check the host against a list of allowed ones.
  jwt-unverified:
    title: A token's signature is not checked
    cwe: 347
    severity: high
    explanation: Anyone can write a token with any claims, and it will be believed.
  tls-disabled:
    title: The TLS certificate is not checked
    cwe: 295
    severity: high
    explanation: Anyone on the network path can pose as the server, and read or change the traffic.
    fix: Leave the check on. For a private authority, trust its certificate.
  weak-hash:
    title: Broken hash function
    cwe: 328
    severity: medium
    explanation: MD5 and SHA-1 collisions can be made at will, and both are too fast to protect passwords.
    fix: Use SHA-256, or scrypt or Argon2 for passwords.
    # Git, Redis and many protocols name things by SHA-1, so it counts only where security is in sight.
    every_check: {near: '(?i:md[245]|{{credential}}|pwd|pass\b|(?:\b|_)sign|signature|token|auth|verif|salt|nonce|integrity|key\b)'}
  weak-cipher:
    title: Broken cipher or mode
    cwe: 327
    severity: medium
    explanation: DES, RC4 and Blowfish can be broken, and ECB mode shows which blocks of a message are equal.
    fix: Use AES-GCM or ChaCha20-Poly1305, with a fresh nonce.
  weak-random:
    title: A secret comes from a predictable generator
    cwe: 338
    severity: medium
    explanation: This generator's output can be predicted from earlier output.
    every_check: {stored_in: '{{secret_name}}', not_stored_in: 'delay|jitter|sleep|wait|backoff|timeout|expir|_(?:for|from|of|by)_', not_near: 'vocab|(?i:tokenizer)'}
  strict-eval:
    title: Added code runs text as code
    cwe: 95
    severity: high
    strict: true
    explanation: Code that is built at run time cannot be reviewed.
    fix: Write the code out, or parse the text as data.
  strict-shell:
    title: Added code runs a shell
    cwe: 78
    severity: high
    strict: true
    explanation: A shell gives meaning to characters in its command, and can do whatever the process can.
    fix: Call a library, or run the program with a list of arguments and no shell.
