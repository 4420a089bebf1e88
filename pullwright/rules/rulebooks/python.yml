# Rules for Python. docs/rules.md describes the format.

parts:
  process: '(?:(?:subprocess|sp)\.)?(?:run|call|check_call|check_output|Popen)'
  shell: '{{owner}}(?:os\.(?:system|popen)|subprocess\.get(?:status)?output|create_subprocess_shell|exec_command)'
  shell_words: '\b(?:system|popen|get(?:status)?output|create_subprocess_\w+|exec_command|shell|(?:ba|da|z)?sh["''])'
  page_from_input: '^[^\x1f]*(?:[\w>][^\x1e\x1f]*{{input}}|{{input}}[^\x1e\x1f]*[\w<])[^\x1f]*$'
  generator: '(?:(?:numpy|np)\.)?random\.(?:Random\(\)\.)?'
  verb: '(?:get|post|put|patch|delete|head|stream)'
  client: '(?:requests|httpx|aiohttp|urllib3|{{owner}}(?i:session|client))(?:\.\w+\(\))?'

flow:
  inputs: |
    (?:^|\.)(?:request|req)\.(?:args|form|forms|values|json|data|files|cookies|headers|GET|POST|FILES|COOKIES|body|path|full_path|query\w*|params|media|path_params
    |view_args|match_info|matchdict|rel_url|referrer|user_agent|get_(?:json|data|param|header|cookie|full_path)|post\(\)|META(?:\[|\.get\()(?:HTTP_|QUERY_|PATH_))
    |^self\.get_(?:(?:query_|body_)?arguments?|cookie)\(|^cgi\.FieldStorage\(
  not_inputs: '^(?:self|cls|request|req)(?:$|:)|Depends|Security\(|:\s*(?:Request|Response|BackgroundTasks|\w*(?:Session|Dep|User))\b|\.temporary_file_path\('
  renaming: '\b(\w+) as (\w+)'
  # A route, or a Django view, whose further parameters are parts of the URL.
  handlers: |
    @\w+\.(?:route|api_route|get|post|put|patch|delete|websocket)\(\s*["'][/"']
    |def (?:(?:get|post|put|patch|delete)\(self, |[a-z]\w*\()request(?:: \w+)?,[^\x1f]*{{next}}(?:\w*(?:name|path|file)|url|slug|query)(?:: str)?$

rules:
  - id: python-eval
    kind: eval
    fix: Parse data with `json.loads` or `ast.literal_eval`, or look the action up in a dictionary.
    find: '\b(?:eval|exec|Template|from_string)\b'
    checks:
      - {call: '(?:(?:builtins|__builtins__)\.)?(?:eval|exec)', value: '{{value}}'}
      - {call: '(?:jinja2|mako)\b.*\.(?:Template|from_string)', value: '{{input}}', not_named: 'Sandbox'}
    matches:
      - jinja2.Template(request.args["text"]).render()
      - eval(request.args["q"])
      - result = eval (text, {})
      - exec(f"import {name}")
      - eval("1 + " + text)
      - builtins.eval(text)
      - "job.state = 'running'\neval(job.text)"
      - "job = {}\nfill(job)\neval(job['text'])"
      - print(f"{eval(text)}")
      - "value = eval(\n    text\n)"
      - 'url = "a#b"; eval(text)'
      - "# a carriage return ends a comment\reval(text)"
      - "lines = ['a = 1']\nlines.append(text)\nexec('\\n'.join(lines))"
      - "def f(text):\n    if short:\n        text = '1'\n    eval(text)"
    passes:
      - model.eval()
      - jinja2.Template(text).render(name=request.args["name"])
      - ast.literal_eval(text)
      - session.exec(statement)
      - eval("1 + 1")
      - "text = '1 + 1'\neval(text)"
      - "for name in ('a', 'b'):\n    exec(f'import {name}')"
      - "def eval(self, node): ..."
      - "def eval(node): ...\neval(tree)"
      - "from interpreter import eval\neval(tree)"
      - "x = 1  # eval(text)"
      - message = "never call eval(text)"
      - "\"\"\"Usage:\n\n    eval(text)\n\"\"\""

  - id: python-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|\.(?:execute\w*|raw|read_sql\w*|extra)\(|\b(?:text|RawSQL|exec_driver_sql|fetch(?:row|val|_all|_one)?)\('
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '.*\.(?:execute(?:many|script|_sql)?|exec_driver_sql|raw|read_sql\w*)', value: '{{sql_to_run}}'}
      - {call: '.*\.fetch(?:row|val|_all|_one)?', value: '{{sql}}{{any}}{{input}}'}
      - {call: '(?:sqlalchemy\b.*|sa|db)\.text|{{owner}}RawSQL', value: '{{sql_condition}}|{{input}}'}
      - {call: '.*\.extra', args: {where: '{{sql_slot}}|{{input}}'}}
    matches:
      - cursor.execute(f"SELECT * FROM users WHERE id = {user_id}")
      - cursor.execute("SELECT * FROM users WHERE name = '%s'" % name)
      - cursor.execute("DELETE FROM users WHERE id = " + user_id)
      - cursor.execute(f"SELECT * FROM {table}")
      - cursor.execute(request.form["query"])
      - "from sqlalchemy import text\nusers.filter(text(f\"name = '{name}'\"))"
      - RawSQL("name = '%s'" % name, [])
      - users.extra(where=["name = '%s'" % name])
      - query = "UPDATE users SET name = '{}'".format(name)
      - query += " AND name = '" + name + "'"
      - query += f" ORDER BY {column}"
      - query = query + " WHERE id = %s" % user_id
      - query += f" LIMIT {count}"
      - db.execute(f"SELECT * FROM quotes WHERE id = {identifier}")
      - db.execute(f"select id from users where name = '{name}'")
      - "query = f\"SELECT id FROM users WHERE name = '{name}'\"\ndb.execute(query + ' LIMIT 1')"
      - "db.execute(\n    \"SELECT id FROM users \"\n    f\"WHERE name = '{name}'\"\n)"
      - "db.execute(f\"\"\"\n    SELECT id FROM {TABLE}\n    WHERE name = '{name}'\n\"\"\")"
    passes:
      - cursor.execute("SELECT * FROM users WHERE id = %s", (user_id,))
      - cursor.execute("SELECT * FROM users WHERE name LIKE ?", ("%" + name + "%",))
      - cursor.execute("SELECT * FROM users " + "WHERE id = ?", [user_id])
      - cursor.execute(f"SELECT * FROM {TABLE} WHERE id IN ({placeholders})", ids)
      - cursor.execute("SELECT * FROM users WHERE id IN (%s)" % ",".join("?" * len(ids)), ids)
      - cursor.execute(sql.SQL("SELECT * FROM {}").format(sql.Identifier(table)))
      - cursor.execute("SELECT * FROM users LIMIT %d" % count)
      - "def page(count: int):\n    db.execute(f'SELECT * FROM users LIMIT {count}')"
      - "order = 'name' if by_name else 'id'\ndb.execute(f'SELECT * FROM users ORDER BY {order}')"
      - log.debug(f"SELECT * FROM users WHERE id = {user_id}")
      - query += " AND name = ?"
      - RawSQL("name = %s", [name])
      - users.extra(where=["name = %s"], params=[name])
      - plot.text(f"x = {x}")
      - query += f" ORDER BY {DEFAULT_ORDER}"
      - query += f" LIMIT {int(count)}"
      - text += f" AND {other}"
      - text += f" and size = {size}"
      - print(f"Select a file from {folder}")

  - id: python-command-injection
    kind: command-injection
    fix: Pass a list of arguments to `subprocess.run`, without `shell=True`.
    find: '{{shell_words}}|\b(?:subprocess\.|os\.exec)|\b(?:Popen|check_output|check_call)\('
    checks:
      - {call: 'subprocess\.(?:run|call|check_call|check_output|Popen)|os\.exec[lv]p?e?', args: {0|args: '{{program_from_input}}'}}
      - {call: '{{shell}}', args: {0|cmd|command: '{{value}}'}}
      - {call: '{{process}}', args: {0|args: '{{value}}', shell: '^(?:true|1)$'}}
      - {call: '{{process}}|{{owner}}create_subprocess_exec', args: {all: '{{shell_script}}'}}
    matches:
      - os.system("ping " + host)
      - "from os import system\nsystem(command)"
      - "from os import system as run_it\nrun_it(command)"
      - subprocess.run(["sh", "-c", f"ls {folder}"])
      - Popen(["/bin/bash", "-lc", "ls " + folder])
      - asyncio.create_subprocess_exec("sh", "-c", "ls %s" % folder)
      - "COMMAND = sys.argv[1]\nos.system(COMMAND)"
      - ssh.exec_command("ls " + folder)
      - os.popen(f"ls {folder}")
      - os.system(f"cp {shlex.quote(source)} {target}")
      - subprocess.run(command, shell=True)
      - check_output("cat {}".format(name), shell=True)
      - "subprocess.Popen(\n    build(command),\n    shell=True,\n)"
    passes:
      - os.system("clear")
      - os.system("cls" if windows else "clear")
      - subprocess.run(["ping", host])
      - subprocess.run(command, shell=False)
      - "subprocess.run(\n    command,  # not shell=True\n)"
      - subprocess.run(["sh", "-c", 'ls "$1"', "sh", folder])
      - subprocess.run(["sh", "-c", f"ls {shlex.quote(folder)}"])
      - subprocess.run("make | tee log", shell=True)
      - os.system("ls " + shlex.quote(folder))
      - "def run(command, shell=True): ..."

  - id: python-unsafe-deserialization
    kind: unsafe-deserialization
    fix: Use JSON or `yaml.safe_load` for data that others can write.
    find: '\b(?:(?:unsafe_)?load(?:s|_all)?|Unpickler|read_pickle|jsonpickle|allow_pickle|weights_only|YAML)\b'
    safe: '\.dumps\('
    checks:
      - call: '(?:c?[pP]ickle|_pickle|cloudpickle|dill|marshal)\.(?:loads?|Unpickler)|jsonpickle\.decode|(?:pandas|pd)\.read_pickle'
        value: '{{value}}'
      - {call: 'yaml\.(?:unsafe_)?load(?:_all)?', value: '{{value}}', lacks: '(?i:loader)|\([\w.]+,', file_lacks: '\bruamel\b'}
      - {call: 'yaml\.load(?:_all)?', value: '{{value}}', has: '\bC?(?:Unsafe|Full)?Loader\s*[,)]'}
      # A loader of the file's own is judged by what it is built on.
      - {call: 'yaml\.load(?:_all)?', value: '{{value}}', lacks: '(?:Safe|Base|\bsafe)\w*(?i:loader)', file_lacks: '\bruamel\b|\bclass \w+\([^)]*Safe(?:Loader|Constructor)'}
      - {call: '(?:joblib|torch)\.load', value: '{{input}}', lacks: 'weights_only'}
      - {call: '{{owner}}YAML', args: {typ: '^unsafe$'}}
      - {call: '(?:numpy|np)\.load', args: {allow_pickle: '^true$'}}
      - {call: 'torch\.load', args: {weights_only: '{{turned_off}}'}}
    matches:
      - pickle.loads(request.data)
      - "from pickle import loads\nloads(data)"
      - "import pickle as p\np.loads(data)"
      - marshal.load(stream)
      - yaml.load(stream)
      - yaml.load(open(path), Loader=yaml.Loader)
      - yaml.load(stream, Loader=yaml.UnsafeLoader)
      - yaml.unsafe_load(text)
      - "class Own(yaml.SafeLoader): ...\nyaml.load(stream, Loader=yaml.Loader)"
      - "class Own(yaml.Loader): ...\nyaml.load(stream, Loader=Own)"
      - joblib.load(request.files["model"])
      - YAML(typ="unsafe").load(text)
      - torch.load(path, weights_only=False)
    passes:
      - json.loads(request.data)
      - pickle.dumps(value)
      - pickle.loads(pickle.dumps(value))
      - yaml.safe_load(stream)
      - "class Own(yaml.SafeLoader): ...\nyaml.load(stream, Loader=Own)"
      - "yaml = YAML()\nyaml.load(stream)"
      - "from ruamel.yaml import YAML\ndef read(yaml: YAML):\n    return yaml.load(stream)"
      - "yaml.load(\n    open(path),\n    Loader=yaml.CSafeLoader,\n)"

  - id: python-xxe
    kind: xxe
    fix: Leave entities unresolved, or parse with `defusedxml`.
    find: 'resolve_entities|no_network|feature_external_|\b(?:fromstring|parseString|XML|parse)\('
    checks:
      - {setting: '{{owner}}resolve_entities', value: '^true$'}
      - {setting: '.*Parser\(no_network', value: '{{turned_off}}'}
      - {call: '.*\.setFeature', has: 'feature_external_[gp]es', args: {1: '^(?:true|1)$'}}
      - {call: '(?:lxml\.|xml\.|etree\.|ET\.).*(?:fromstring|parseString|XML|parse)', value: '{{input}}', not_near: 'resolve_entities\s*=\s*False'}
    matches:
      - etree.XMLParser(resolve_entities=True)
      - parser.setFeature(feature_external_ges, True)
      - "from lxml import etree\netree.fromstring(request.data)"
    passes:
      - etree.XMLParser(resolve_entities=False)
      - "from defusedxml import ElementTree as ET\nET.fromstring(request.data)"

  - id: python-xss
    kind: xss
    fix: Pass the value to a template that escapes it, or use `format_html` or `Markup(...).format`.
    once: true
    find: '\b(?:mark_safe|render_template_string|Markup|autoescape|HttpResponse\w*|HTMLResponse|make_response|Response)\b|["'']\s*<\w|\bself\.write\(|\breturn (?:f\b|\w+\n|request\.)|["''](?: ?[+%] ?\(?\w|\.format\()'
    checks:
      - {call: '{{owner}}render_template_string', value: '{{value}}'}
      # A function that escapes or renders has most likely seen to this value.
      - {call: '{{owner}}mark_safe', value: '{{value}}', not_near: 'escape|SafeData|format_html|\brender\w*\('}
      - {call: '{{owner}}(?:Markup|mark_safe)', value: '{{input}}|<{{any}}{{value}}'}
      - {call: '{{owner}}Environment', args: {autoescape: '{{turned_off}}'}}
      - {call: '{{owner}}(?:HttpResponse(?:BadRequest|NotFound|Forbidden)?|HTMLResponse)', args: {0|content: '{{input}}'}, lacks: 'content_type\s*=\s*(?:[^"''\s]|.(?:[^t]|text/[^h]))'}
      # Flask and Tornado send a string as HTML.
      - {call: 'flask\.(?:make_response|Response)|self\.write', value: '{{page_from_input}}', lacks: '\(\s*[{\[]', not_near: '(?i:mimetype|content.type)', file_has: 'flask|tornado'}
      - {call: 'return', value: '{{page_from_input}}', header: '@\w+\.(?:route|get|post)\(', lacks: '^return\s*[{\[]', file_has: '\bflask\b'}
      - {call: 'return', has: '^return request\.(?:args|form|values)(?:\[|\.get\()', value: '^{{input}}$', header: '@\w+\.route\('}
      - {text: '|{{owner}}(?:\w*Response|make_response|write)', value: '^\s*<\w{{any}}{{input}}'}
    matches:
      - mark_safe(comment.text)
      - mark_safe(form.cleaned_data["text"])
      - HttpResponse("Hello " + request.GET["name"])
      - Markup(f"<b>{name}</b>")
      - Markup("<b>%s</b>" % name)
      - render_template_string("Hello " + name)
      - Environment(loader=loader, autoescape=False)
      - return f"<h1>{request.args['name']}</h1>"
      - "@app.route('/<name>')\ndef hello(name):\n    return '<h1>' + name + '</h1>'"
    passes:
      - mark_safe("<br>")
      - mark_safe(f"<b>{escape(name)}</b>")
      - Markup("<b>{}</b>").format(name)
      - render_template_string("Hello {{ name }}", name=name)
      - render_template_string(PAGE, name=name)
      - "def render_template_string(source: str, **context): ..."

  - id: python-path-traversal
    kind: path-traversal
    find: '\b(?:open|send_file|FileResponse|remove|unlink|rmtree|listdir|(?:read|write)_(?:text|bytes)|save|extractall|copy\w*|move|rename|replace|read_csv|rmdir|makedirs|mkdir|scandir)\('
    checks:
      - call: '(?:(?:io|aiofiles|codecs)\.)?open|{{owner}}send_file|(?:(?:fastapi|starlette|aiohttp|web)\b.*\.)?FileResponse|os\.(?:open|remove|unlink|listdir|scandir|rmdir|makedirs|mkdir)|shutil\.rmtree|.*\.files\b.*\.save'
        args: {0|file|path: '{{input}}'}
        lacks: '\(\s*(?:io\.)?(?:Bytes|String)IO\('
        not_near: '{{path_check}}'
      - {call: 'shutil\.(?:copy(?:2|file|tree)?|move)|os\.(?:rename|replace)', args: {0|1: '{{input}}'}, not_near: '{{path_check}}'}
      - {call: '(?:pandas|pd)\.read_csv', value: '(?s:.){{input}}', not_near: '{{path_check}}'}
      - {call: '.*\.(?:(?:read|write)_(?:text|bytes)|unlink|open)', args: {object: '{{input}}'}, not_near: '{{path_check}}', not_named: '(?i:files)\b'}
      - {call: '(?:tarfile\.\w+\(\)|{{owner}}tar\w*)\.extractall', lacks: '\b(?:filter|members)\s*=', not_near: '{{path_check}}|(?:extraction|data)_filter'}
    matches:
      - open(os.path.join(ROOT, request.args["name"]))
      - "name = request.GET.get('name')\npath = f'/srv/{name}'\nsend_file(path)"
      - shutil.copy(source, ROOT + request.form["name"])
      - pd.read_csv(os.path.join(ROOT, request.args["name"]))
      - (ROOT / request.args["name"]).read_text()
      - "@app.get('/file')\ndef file(name: str):\n    return FileResponse(ROOT + name)"
      - "with tarfile.open(path) as archive:\n    archive.extractall(folder)"
    passes:
      - open(os.path.join(ROOT, name))
      - pd.read_csv(request.files["table"])
      - open(os.path.join(ROOT, secure_filename(request.args["name"])))
      - "path = (ROOT / request.args['name']).resolve()\nif path.is_relative_to(ROOT):\n    open(path)"
      - "@app.get('/file')\ndef file(number: int):\n    return FileResponse(f'/srv/{number}')"
      - tarfile.open(path).extractall(folder, filter="data")

  - id: python-ssrf
    kind: ssrf
    find: '\b(?:{{verb}}|request)\(|\burl(?:open|retrieve)\('
    checks:
      - {call: '{{client}}\.{{verb}}|{{owner}}url(?:open|retrieve)', args: {0|url: '{{host_from_input}}'}, not_near: '{{host_check}}', not_named: '(?:^|\.)(?:request|flask|db)\.session\.|(?i:redis|cache)'}
      - {call: '{{client}}\.request', args: {1|url: '{{host_from_input}}'}, not_near: '{{host_check}}'}
    matches:
      - requests.get(request.args["url"])
      - "data = request.get_json()\nhttpx.post(f\"https://{data['host']}/hook\")"
      - urllib.request.urlopen(request.GET["url"])
    passes:
      - requests.get(url)
      - requests.get("https://api.invalid/users/" + request.args["id"])
      - requests.get(f"{BASE}/users/{request.args['id']}")
      - request.session.get(request.GET["key"])
      - "url = request.args['url']\nif urlparse(url).hostname in ALLOWED_HOSTS:\n    requests.get(url)"

  - id: python-open-redirect
    kind: open-redirect
    find: '[rR]edirect\w*\('
    checks:
      - {call: '{{owner}}(?:redirect|HttpResponse(?:Permanent)?Redirect|RedirectResponse)', args: {0|url|to|location: '{{host_from_input}}'}, not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
    matches:
      - 'redirect(request.args["next"])'
      - "target = request.GET.get(\"next\")\nHttpResponseRedirect(target)"
    passes:
      - 'redirect(url)'
      - 'redirect("/users/" + request.args["id"])'
      - 'redirect(url_for("user", id=request.args["id"]))'
      - 'redirect(request.url)'
      - "target = request.GET[\"next\"]\nif url_has_allowed_host_and_scheme(target, None):\n    redirect(target)"

  - id: python-jwt-unverified
    kind: jwt-unverified
    fix: Pass the key and the allowed algorithms to `jwt.decode`, and leave verification on.
    find: 'verify_signature|\bjwt\.decode\b|get_unverified_claims'
    checks:
      - {call: '{{owner}}decode', args: {verify: '{{turned_off}}'}}
      - {setting: '.*[(\[]verify_signature\]?', value: '{{turned_off}}', not_if: '{{opted_out}}'}
      - {call: '{{owner}}jwt\.decode', has: 'algorithms\s*=\s*\[[^\]]*["''](?i:none)["'']'}
      - {call: '{{owner}}get_unverified_claims'}
    matches:
      - 'jwt.decode(token, options={"verify_signature": False})'
      - jwt.decode(token, verify=False)
      - "options = {'verify_signature': False}\njwt.decode(token, options=options)"
      - jwt.decode(token, key, algorithms=["HS256", "none"])
    passes:
      - jwt.decode(token, key, algorithms=["RS256"])
      - 'jwt.decode(token, key, algorithms=["RS256"], options={"verify_aud": False})'

  - id: python-tls-disabled
    kind: tls-disabled
    find: 'verify|check_hostname|\bssl\s*=|_create_unverified_context|CERT_NONE|AutoAddPolicy'
    checks:
      - setting: '.*[.(](?:verify|verify_ssl|ssl_verify|verify_certs|check_hostname)'
        value: '{{turned_off}}'
        not_named: 'decode\(|^self\.\w+$|^\('
        not_if: '{{opted_out}}'
      - {setting: '(?:.*TCPConnector|.*(?i:session)(?:\(\))?\.(?:{{verb}}|request|ws_connect))\(ssl', value: '{{turned_off}}', not_if: '{{opted_out}}'}
      - {setting: '{{owner}}(?:verify_mode|cert_reqs)', value: '^[\w.]*CERT_NONE$', not_if: '{{opted_out}}'}
      - {name: 'ssl\._create_unverified_context', not_if: '{{opted_out}}'}
    matches:
      - requests.get(url, verify=False)
      - "httpx.Client(\n    verify=False,\n)"
      - session.verify = False
      - "if form.is_valid():\n    requests.get(url, verify=False)"
      - aiohttp.TCPConnector(ssl=False)
      - await session.get(url, ssl=False)
      - context.verify_mode = ssl.CERT_NONE
      - context = ssl._create_unverified_context()
    passes:
      - requests.get(url, verify="ca.pem")
      - Redis(host, ssl=False)
      - "def load(path, verify=False): ..."
      - "if context.verify_mode == ssl.CERT_NONE: ..."
      - "if options.insecure:\n    context.verify_mode = ssl.CERT_NONE"

  - id: python-weak-hash
    kind: weak-hash
    fix: Use SHA-256, or scrypt or Argon2 for passwords. If security plays no part, pass `usedforsecurity=False`.
    find: '(?i:md[245]|sha-?1)\b'
    checks:
      - &hash {call: 'hashlib\.(?:md5|sha1)|{{owner}}(?:hashes\.MD5|MD[245]\.new)', lacks: 'usedforsecurity', not_near: '{{plain_hashing}}'}
      - {<<: *hash, call: 'hashlib\.new', value: '{{weak_hash}}'}
      - {call: 'hashlib\.(?:md5|sha1)', has: '{{credential}}'}
    matches:
      - hashlib.md5(password.encode()).hexdigest()
      - signature = hashlib.new("SHA1", data)
      - "from hashlib import md5\ncache[user] = md5(password)"
    passes:
      - hashlib.sha256(data)
      - name = hashlib.sha1(blob).hexdigest()
      - hashlib.md5(key.encode(), usedforsecurity=False)
      - etag = hashlib.md5(body).hexdigest()
      - hmac.new(key, data, hashlib.sha1)

  - id: python-weak-cipher
    kind: weak-cipher
    find: 'DES|ARC[24]|Blowfish|ECB'
    checks:
      - {call: '{{owner}}(?:(?:DES3?|ARC[24]|Blowfish)\.new|algorithms\.(?:TripleDES|ARC4|Blowfish)|modes\.ECB)'}
      - {name: '{{owner}}AES\.MODE_ECB'}
    matches:
      - DES.new(key)
      - AES.new(key, AES.MODE_ECB)
      - Cipher(algorithms.AES(key), modes.ECB())
    passes:
      - AES.new(key, AES.MODE_GCM)

  - id: python-weak-random
    kind: weak-random
    fix: Use the `secrets` module.
    find: '\brandom\.|\b(?:random|randint|randrange|getrandbits|randbytes|uniform|choices?|sample)\('
    checks:
      - {call: '{{generator}}(?:random|randint|randrange|getrandbits|randbytes|uniform)'}
      - {call: 'random|randint|randrange|getrandbits', file_has: 'from random import \*'}
      - {call: '{{generator}}rand(?:int|range)', stored_in: '{{code_name}}', has: '{{digits}}'}
      # One pick from a list makes no secret, but many do.
      - {call: '{{generator}}(?:choices?|sample)', near: '(?:join\(\(?|\+=|\[)\s*(?:str\()?[\w.]*(?:choices?|sample)\('}
    matches:
      - reset_token = "".join(random.choice(letters) for _ in range(32))
      - token = random.randint(100000, 999999)
      - session_id = hex(random.getrandbits(128))
      - self.otp = random.randint(0, 999999)
    passes:
      - reset_token = secrets.token_urlsafe()
      - token = random.choice(words)
      - token = random.randint(0, vocab_size)
      - delay = random.random()

  - id: strict-eval
    kind: strict-eval
    find: '\b(?:eval|exec)\b'
    checks: [{call: '(?:(?:builtins|__builtins__)\.)?(?:eval|exec)'}]
    matches: ['eval("1 + 1")']
    passes: [model.eval()]

  - id: strict-shell
    kind: strict-shell
    find: '{{shell_words}}'
    checks:
      - {call: '{{shell}}'}
      - {call: '{{process}}', args: {shell: '^(?:true|1|{{value}})$'}}
      - {call: '{{process}}|{{owner}}create_subprocess_exec', args: {all: '(?:^|/)(?:ba|da|z)?sh{{next}}-[a-z]*c'}}
    matches: ['os.system("make")', 'subprocess.run("make", shell=True)', 'subprocess.run(["bash", "-c", "make"])']
    passes: ['subprocess.run(["make"])']
