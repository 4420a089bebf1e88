# Rules for C and C++. docs/rules.md describes the format.

parts:
  shell: '(?:std\.)?(?:_w?)?(?:system|popen)'

flow:
  inputs: '^(?:req|request)\.(?:get_(?:param|header)_value|url_params|getParameter|getHeader|getCookie|body)\b|^(?:std\.)?getenv\((?:QUERY_STRING|PATH_INFO|REQUEST_URI|HTTP_(?:COOKIE|REFERER|USER_AGENT))'

rules:
  - id: c-command-injection
    kind: command-injection
    fix: Pass the program and each argument apart, to `execvp` or `posix_spawn`.
    find: '(?:system|popen|execlp?)\s*\('
    checks:
      - {call: '{{shell}}', value: '{{value}}'}
      - {call: 'execlp?', args: {all: '{{shell_script}}'}}
    matches:
      - 'void f(char *name) { char line[99]; snprintf(line, sizeof line, "ls %s", name); system(line); }'
      - void f() { popen(command, "r"); }
      - void f() { execl("/bin/sh", "sh", "-c", line, NULL); }
    passes:
      - void f() { system("clear"); }
      - 'void f(int n) { char line[99]; sprintf(line, "kill %d", n); system(line); }'
      - int system(const char *command);
      - /* system(command); */

  - id: c-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|\b(?:sqlite3_exec|mysql_(?:real_)?query|PQexec)\b'
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: 'sqlite3_exec|mysql_(?:real_)?query|PQexec', args: {1: '{{sql_with_value}}|{{input}}'}}
    matches:
      - void f() { snprintf(query, size, "SELECT * FROM users WHERE name = '%s'", name); }
    passes:
      - void f() { snprintf(query, size, "SELECT * FROM users WHERE id = %d", id); }
      - void f() { sqlite3_prepare_v2(db, "SELECT * FROM users WHERE id = ?", -1, &statement, 0); }

  - id: c-buffer-overflow
    title: A copy has no bound
    cwe: 120
    severity: high
    explanation: Text that is longer than the buffer overwrites the memory after it.
    fix: Use `fgets` or `snprintf` with the buffer's size, and give `%s` a width in `scanf`.
    find: '\b(?:gets|strcpy|strcat|sprintf|[fs]?scanf)\s*\('
    checks:
      - {call: '(?:std\.)?gets'}
      - {call: '(?:std\.)?str(?:cpy|cat)', args: {1: '{{value}}'}, not_near: 'strlen|alloc'}
      - {call: '(?:std\.)?sprintf', args: {1: '%s', 2|3|4: '{{value}}'}, not_near: 'strlen|alloc'}
      - {call: '(?:std\.)?f?scanf', args: {0|1: '%s'}}
      - {call: '(?:std\.)?sscanf', args: {0: '{{input}}', 1: '%s'}}
    matches:
      - void f() { gets(line); }
      - void f(char *name) { char copy[9]; strcpy(copy, name); }
      - void f() { scanf("%s", name); }
    passes:
      - void f() { strcpy(copy, "none"); }
      - void f(char *name) { char *copy = malloc(strlen(name) + 1); strcpy(copy, name); }
      - void f() { scanf("%9s", name); }

  - id: c-format-string
    title: A value is used as a format
    cwe: 134
    severity: high
    explanation: '`%n` and `%s` in the value write and read memory.'
    fix: Pass the value after a fixed format, as in `printf("%s", text)`.
    find: '\b(?:(?:f|d|s|sn)?printf|syslog)\s*\('
    checks:
      - {call: '(?:std\.)?printf', value: '^{{value}}$', not_args: {1: ''}}
      - {call: '(?:std\.)?[fds]printf|syslog', args: {1: '^{{value}}$'}, not_args: {2: ''}}
      - {call: '(?:std\.)?snprintf', args: {2: '^{{value}}$'}, not_args: {3: ''}}
    matches: ['void f() { printf(argv[1]); }', 'void f(char *text) { fprintf(stderr, text); }']
    passes: ['void f() { printf("%s", text); }', 'void f() { printf(_("Done")); }', 'void f() { printf(format, count); }']

  - id: c-path-traversal
    kind: path-traversal
    find: '\b(?:f?open|unlink|remove)\s*\('
    checks: [{call: '(?:std\.)?(?:f?open|unlink|remove)', value: '{{input}}', not_near: '{{path_check}}'}]
    matches: ['void f() { fopen(req.get_param_value("name").c_str(), "r"); }']
    passes: ['void f() { fopen(path, "r"); }']

  - id: c-xxe
    kind: xxe
    fix: Leave out `XML_PARSE_NOENT` and `XML_PARSE_DTDLOAD`.
    find: 'XML_PARSE_(?:NOENT|DTDLOAD)|xmlSubstituteEntitiesDefault'
    checks:
      - {call: 'xml\w+', has: 'XML_PARSE_(?:NOENT|DTDLOAD)', lacks: 'XML_PARSE_NO_XXE'}
      - {call: 'xmlSubstituteEntitiesDefault', value: '^1$'}
    matches: ['void f() { xmlReadFile(path, NULL, XML_PARSE_NOENT); }']
    passes: ['void f() { xmlReadFile(path, NULL, XML_PARSE_NONET); }']

  - id: c-tls-disabled
    kind: tls-disabled
    find: 'CURLOPT_SSL_VERIFY|SSL_VERIFY_NONE'
    checks:
      - {call: 'curl_easy_setopt', has: 'CURLOPT_SSL_VERIFY(?:PEER|HOST)', args: {2: '^(?:0[lL]?|false)$'}, not_if: '{{opted_out}}'}
      - {call: 'SSL(?:_CTX)?_set_verify', has: ',\s*SSL_VERIFY_NONE', not_if: '{{opted_out}}'}
    matches: ['void f() { curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L); }']
    passes: ['void f() { curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 1L); }']

  - id: c-weak-hash
    kind: weak-hash
    find: '\b(?:MD5|SHA1|EVP_md5|EVP_sha1)'
    checks: [{call: '(?:MD5|SHA1)(?:_Init)?|EVP_md5', not_near: '{{plain_hashing}}|HMAC'}]
    matches: ['void f() { MD5(password, length, digest); }']
    passes: ['void f() { SHA256(data, length, digest); }']

  - id: c-weak-cipher
    kind: weak-cipher
    find: '\b(?:EVP_|DES_|RC4)'
    checks: [{call: 'EVP_(?:des_\w+|rc[24]\w*|bf_\w+|aes_\d+_ecb)|DES_\w+_encrypt|RC4'}]
    matches: ['void f() { EVP_EncryptInit(context, EVP_aes_128_ecb(), key, NULL); }']
    passes: ['void f() { EVP_EncryptInit(context, EVP_aes_256_gcm(), key, iv); }']

  - id: c-weak-random
    kind: weak-random
    fix: Use `getrandom` or `RAND_bytes`.
    find: '\b(?:rand|random|[dlm]rand48)\('
    checks: [{call: '(?:std\.)?(?:rand|random|[dlm]rand48)'}]
    matches: ['void f() { int token = rand(); }']
    passes: ['void f() { int delay = rand(); }']

  - id: strict-shell
    kind: strict-shell
    find: '(?:system|popen)\s*\('
    checks: [{call: '{{shell}}'}]
    matches: ['void f() { system("make"); }']
    passes: ['void f() { execvp("make", arguments); }']
