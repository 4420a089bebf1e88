# Security rules for Python. pullwright/review/scanning.py says what each key means.

parts:
  string: |
    (?i:[rbu]{0,2})(?:"""(?:[^"]|""?[^"])*"""|'''(?:[^']|''?[^'])*'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
  # An f-string, up to its first field.
  interpolated: |
    (?i:fr?|rf)(?:"""(?:[^"]|""?[^"])*?|'''(?:[^']|''?[^'])*?|"(?:[^"\\\n]|\\.)*?|'(?:[^'\\\n]|\\.)*?)\{
  # Text with a value built into it.
  assembled: |
    (?:{{string}}[\s\\+]*)*(?:{{interpolated}}|{{string}}\s*\)?\s*(?:%\s*[a-z_({]|\.format\(|\+\s*[a-z_(]))
  constant_argument: '\(\s*(?:\w+\s*=\s*)?(?:(?:{{string}}[\s+]*)+|\[(?:\s*{{string}}\s*,?)*\s*\])?\s*[,)]'
  arguments: '(?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*?'
  # What comes before a name that is not an attribute. It takes in `def`, for `unless` to see.
  bare: '\bdef\s+|^|[^\w.]'
  sql: |
    SELECT\s|INSERT\s+(?:OR\s+\w+\s+)?INTO\s|UPDATE\s+\S+\s+SET\s|DELETE\s+FROM\s|DROP\s+TABLE\s
    |(?i:select\s+(?:\*|count\(\S+\))\s+from\s|select\s+[\w.]+(?:,\s*[\w.]+)*\s+from\s+\S+\s+where\s
    |insert\s+into\s+\S+\s*(?:\(|values)|update\s+\S+\s+set\s+\w+\s*=|delete\s+from\s+\S+\s+where\s)
  # A piece that is added to a query.
  clause: |
    (?:WHERE|AND|OR|HAVING)\s+\(?[\w.{}]+\s*(?:[=<>]|!=|I?LIKE\s|IN\s)|(?:ORDER|GROUP)\s+BY\s|(?:LIMIT|OFFSET)\s+(?:[{%]|["'])
    |(?:where|and|or)\s+[\w.]+\s*(?:=|like)\s*'
  safe_field: '\{(?:(?:\w+\.)*[A-Z_][A-Z0-9_]*|\w*(?:placeholders?|marks)|int\(\w+\))\}'

rules:
  - id: python-eval
    title: Text is run as code
    cwe: 95
    severity: high
    explanation: "`eval` and `exec` run whatever they are given, so whoever controls the text controls the process."
    fix: Parse data with `json.loads` or `ast.literal_eval`, or look the action up in a dictionary.
    pattern: '(?:{{bare}}|\b(?:builtins|__builtins__)\.)(eval|exec)[ \t]*\('
    unless: 'def\s|[^(]*{{constant_argument}}'
    matches:
      - eval(request.args["q"])
      - result = eval (text, {})
      - exec(f"import {name}")
      - eval("1 + " + text)
      - builtins.eval(text)
      - print(f"{eval(text)}")
      - "value = eval(\n    text\n)"
      - 'url = "a#b"; eval(text)'
      - "# a carriage return ends a comment\reval(text)"
    passes:
      - model.eval()
      - ast.literal_eval(text)
      - session.exec(statement)
      - eval("1 + 1")
      - "def eval(self, node): ..."
      - "x = 1  # eval(text)"
      - message = "never call eval(text)"
      - "\"\"\"Usage:\n\n    eval(text)\n\"\"\""

  - id: python-sql-injection
    title: SQL is built from a value
    cwe: 89
    severity: high
    explanation: A value that is formatted into a query can change what the query does.
    fix: Leave a placeholder in the query and pass the value as a parameter.
    pattern: |
      (?:\b(?i:fr?|rf|r|u))?(?:"""|'''|"|')(?:\s*{{sql}}|[ ]{{clause}})
    only_if: '{{assembled}}'
    unless: |
      [^\n]*join\(\[?["'](?:\?|%s)["']
      |(?:(?:{{string}}|f"(?:[^"{\n]|{{safe_field}})*"|f'(?:[^'{\n]|{{safe_field}})*'|f"""(?:[^"{]|{{safe_field}})*""")\s*)+
      (?:[,;]|\)\s*(?:[^\s%.+]|\.fetch|$)|\n\s*\w\w|$)
      |{{string}}\s*\)\s*\.format\(\s*(?:\w+=)?(?:sql\.)?(?:Identifier|Literal|SQL)\(
    matches:
      - cursor.execute(f"SELECT * FROM users WHERE id = {user_id}")
      - cursor.execute("SELECT * FROM users WHERE name = '%s'" % name)
      - cursor.execute("DELETE FROM users WHERE id = " + user_id)
      - query = "UPDATE users SET name = '{}'".format(name)
      - query += " AND name = '" + name + "'"
      - query += f" ORDER BY {column}"
      - query = query + " WHERE id = %s" % user_id
      - query += f" LIMIT {count}"
      - db.execute(f"select id from users where name = '{name}'")
      - "db.execute(\n    \"SELECT id FROM users \"\n    f\"WHERE name = '{name}'\"\n)"
      - "db.execute(f\"\"\"\n    SELECT id FROM {TABLE}\n    WHERE name = '{name}'\n\"\"\")"
    passes:
      - cursor.execute("SELECT * FROM users WHERE id = %s", (user_id,))
      - cursor.execute("SELECT * FROM users WHERE name LIKE ?", ("%" + name + "%",))
      - cursor.execute("SELECT * FROM users " + "WHERE id = ?", [user_id])
      - cursor.execute(f"SELECT * FROM {TABLE} WHERE id IN ({placeholders})", ids)
      - cursor.execute("SELECT * FROM users WHERE id IN (%s)" % ",".join("?" * len(ids)), ids)
      - cursor.execute(sql.SQL("SELECT * FROM {}").format(sql.Identifier(table)))
      - query += " AND name = ?"
      - query += f" ORDER BY {DEFAULT_ORDER}"
      - query += f" LIMIT {int(count)}"
      - text += f" AND {other}"
      - text += f" and size = {size}"
      - print(f"Select a file from {folder}")

  - id: python-command-injection
    title: A shell runs a command built from a value
    cwe: 78
    severity: high
    explanation: The shell reads characters such as `;` and `$()` in the value as further commands.
    fix: Pass a list of arguments to `subprocess.run`, without `shell=True`.
    pattern: |
      \b(?:os\.(?:system|popen)|subprocess\.get(?:status)?output|asyncio\.create_subprocess_shell)\(
      |(?:{{bare}}|\b(?:subprocess|sp)\.)(?:run|call|check_call|check_output|Popen)\({{arguments}}\b(shell)\s*=\s*True
      |\b(?:run|call|check_call|check_output|Popen|create_subprocess_exec)\(\s*[\[(]?\s*
      ["'](?:/[\w/]*/)?(?:ba|da|z)?sh["'],\s*["']-[a-z]*c["'],\s*(?:{{assembled}}|request\.)
    unless: |
      def\s|[^(]*\({{arguments}}\bshlex\.(?:quote|join)\(
      |(?:os\.|subprocess\.get|asyncio\.create_subprocess_shell)[^(]*{{constant_argument}}
      |[^(]*{{constant_argument}}{{arguments}}\bshell\s*=
    matches:
      - os.system("ping " + host)
      - subprocess.run(["sh", "-c", f"ls {folder}"])
      - Popen(["/bin/bash", "-lc", "ls " + folder])
      - asyncio.create_subprocess_exec("sh", "-c", "ls %s" % folder)
      - os.popen(f"ls {folder}")
      - subprocess.run(command, shell=True)
      - check_output("cat {}".format(name), shell=True)
      - "subprocess.Popen(\n    build(command),\n    shell=True,\n)"
    passes:
      - os.system("clear")
      - subprocess.run(["ping", host])
      - subprocess.run(command, shell=False)
      - subprocess.run(["sh", "-c", 'ls "$1"', "sh", folder])
      - subprocess.run(["sh", "-c", f"ls {shlex.quote(folder)}"])
      - subprocess.run("make | tee log", shell=True)
      - os.system("ls " + shlex.quote(folder))
      - "def run(command, shell=True): ..."

  - id: python-unsafe-deserialization
    title: Loading this data can run code
    cwe: 502
    severity: high
    explanation: The format can name any function to call, so whoever supplies the data controls the process.
    fix: Use JSON or `yaml.safe_load` for data that others can write.
    pattern: |
      \b(?:(?:c?[pP]ickle|_pickle|cloudpickle|dill|marshal)\.loads?|jsonpickle\.decode|yaml\.(?:unsafe_)?load(?:_all)?)\(
    unless: '[^(]*\((?:\s*\w+\.dumps\(|{{arguments}}(?:Safe|Base)Loader)'
    matches:
      - pickle.loads(request.data)
      - marshal.load(stream)
      - yaml.load(stream)
      - yaml.load(open(path), Loader=yaml.Loader)
      - yaml.unsafe_load(text)
    passes:
      - json.loads(request.data)
      - pickle.dumps(value)
      - pickle.loads(pickle.dumps(value))
      - yaml.safe_load(stream)
      - "yaml.load(\n    open(path),\n    Loader=yaml.CSafeLoader,\n)"

  - id: python-xss
    title: A value reaches HTML unescaped
    cwe: 79
    severity: high
    explanation: Markup in the value runs as script in the browser of whoever views the page.
    fix: Pass the value to a template that escapes it, or use `format_html` or `Markup(...).format`.
    pattern: |
      \b(?:def\s+)?(?:mark_safe|render_template_string)\(|\bMarkup\(\s*(?:{{assembled}}|request\.)
      |\bEnvironment\({{arguments}}\b(autoescape)\s*=\s*False
      |(?:\breturn\s+|Response\(|\bmake_response\()f?["']<\w[^\n]*?(?:\{|[+%]\s*|format\()request\.(?:args|form|values|GET|POST)
    unless: |
      def\s|[^(]*(?:{{constant_argument}}|\(\s*[A-Z_]+\s*[,)]|\({{arguments}}(?:escape|clean|sanitize)\w*\()
    matches:
      - mark_safe(comment.text)
      - Markup(f"<b>{name}</b>")
      - Markup("<b>%s</b>" % name)
      - render_template_string("Hello " + name)
      - Environment(loader=loader, autoescape=False)
      - return f"<h1>{request.args['name']}</h1>"
    passes:
      - mark_safe("<br>")
      - mark_safe(f"<b>{escape(name)}</b>")
      - Markup("<b>{}</b>").format(name)
      - render_template_string("Hello {{ name }}", name=name)
      - render_template_string(PAGE, name=name)
      - "def render_template_string(source: str, **context): ..."

  - id: python-tls-disabled
    title: The TLS certificate is not checked
    cwe: 295
    severity: high
    explanation: Anyone on the network path can pose as the server, and read or change the traffic.
    fix: Leave the check on. For a private authority, pass the path of its certificate.
    pattern: |
      (?:\bdef\s+\w+|\bdecode)\({{arguments}}\bverify\w*\s*=\s*False
      |(?:[(,]\s*|\.)(verify|verify_ssl|ssl_verify|verify_certs|check_hostname)\s*=\s*False\b
      |(?:\bTCPConnector|session\.(?:get|post|put|patch|delete|head|request|ws_connect))\({{arguments}}\b(ssl)\s*=\s*False
      |\bssl\._create_unverified_context\b|\b(?:verify_mode|cert_reqs)\s*=\s*(?:ssl\.|["'])?CERT_NONE
    unless: 'def\s|decode'
    matches:
      - requests.get(url, verify=False)
      - "httpx.Client(\n    verify=False,\n)"
      - session.verify = False
      - aiohttp.TCPConnector(ssl=False)
      - await session.get(url, ssl=False)
      - context.verify_mode = ssl.CERT_NONE
      - context = ssl._create_unverified_context()
    passes:
      - requests.get(url, verify="ca.pem")
      - Redis(host, ssl=False)
      - "def load(path, verify=False): ..."
      - "if context.verify_mode == ssl.CERT_NONE: ..."

  - id: python-weak-hash
    title: Broken hash function
    cwe: 328
    severity: medium
    explanation: MD5 and SHA-1 collisions can be made at will, and both are too fast to protect passwords.
    fix: Use SHA-256, or scrypt or Argon2 for passwords. If security plays no part, pass `usedforsecurity=False`.
    pattern: |
      \bhashlib\.(?:(?:md5|sha1)\(|new\(\s*["'](?i:md[45]|sha-?1)["'])|\bhashes\.MD5\(|\bMD[245]\.new\(
    unless: '[^(]*\({{arguments}}usedforsecurity\s*=\s*False'
    matches:
      - hashlib.md5(password.encode()).hexdigest()
      - hashlib.new("SHA1", data)
    passes:
      - hashlib.sha256(data)
      - hashlib.md5(key.encode(), usedforsecurity=False)
      - hmac.new(key, data, hashlib.sha1)

  - id: python-weak-cipher
    title: Broken cipher or mode
    cwe: 327
    severity: medium
    explanation: DES, RC4 and Blowfish can be broken, and ECB mode shows which blocks of a message are equal.
    fix: Use AES-GCM or ChaCha20-Poly1305.
    pattern: |
      \b(?:(?:DES3?|ARC[24]|Blowfish)\.new\(|algorithms\.(?:TripleDES|ARC4|Blowfish)\(|modes\.ECB\(|AES\.MODE_ECB\b)
    matches:
      - DES.new(key)
      - AES.new(key, AES.MODE_ECB)
      - Cipher(algorithms.AES(key), modes.ECB())
    passes:
      - AES.new(key, AES.MODE_GCM)

  - id: python-weak-random
    title: A secret comes from a predictable generator
    cwe: 338
    severity: medium
    explanation: The output of `random` can be predicted from earlier output.
    fix: Use the `secrets` module.
    pattern: |
      (?i:password|secret(?:_key)?|(?:auth|access|api|csrf|reset|session)_(?:token|key)|nonce|salt|\botp)[ ]*=[^=\n][^\n]*?
      \brandom\.(?:random|randint|randrange|choices?|getrandbits|sample)\(
      |(?i:token|session_?id)[ ]*=[ ]*(?:["']{2}\.join\([\[(]?\s*random\.(?:choices?|sample)|[^\n=]*\brandom\.getrandbits)\(
    matches:
      - reset_token = "".join(random.choice(letters) for _ in range(32))
      - token = "".join(random.choice(letters) for _ in range(32))
      - session_id = hex(random.getrandbits(128))
      - otp = random.randint(0, 999999)
    passes:
      - reset_token = secrets.token_urlsafe()
      - token = random.choice(vocabulary)
      - delay = random.random()
