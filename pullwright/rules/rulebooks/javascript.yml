# Rules for JavaScript and TypeScript. docs/rules.md describes the format.

parts:
  process: '(?:(?:child_?[pP]rocess|cp|shell|shelljs)\.)?'
  shell: '{{process}}(?:exec|execSync|execAsync)|{{owner}}execaCommand(?:Sync)?'
  spawn: '{{process}}(?:spawn|execFile)(?:Sync)?'
  shell_words: '\b(?:exec|spawn)\w*'
  eval: '(?:(?:window|global|globalThis|self)\.)?eval|vm\.(?:runIn(?:This|New)?Context|Script|compileFunction)'
  eval_words: '\b(?:eval|Function|runIn\w*Context|Script|compileFunction|setTimeout|setInterval)\s*\('
  verb: '(?:get|post|put|patch|delete|head|request)'

flow:
  inputs: |
    (?:^|\.)(?:req|request|ctx)\.(?:query|params|body|payload|headers|cookies|files?|originalUrl|nextUrl)\b|^(?:req|ctx)\.(?:url|path)$|^request\.url$
    |(?:^|\.)(?:req|request)\.(?:json|formData|text|get|header|param)\(|searchParams\.get(?:All)?\(|(?:^|\.)location\.(?:hash|search)\b
    |^event\.(?:queryStringParameters|pathParameters)\b|^(?:getQuery|readBody|getRouterParams?)\(
  # Upload middleware chooses these. `request.get` with a URL is the HTTP client.
  not_inputs: '\.files?\b.*\.(?:path|filepath|tempFilePath|destination|size)$|\.file\.filename$|^request\.get\((?:\)|.*/)'
  renaming: '\b(\w+) as (\w+)|\b(exec\w*|spawn\w*): (\w+)|\b(\w+) ?= ?(?:require\([^()]*\))?[\w.]*promisify\([^;\n]{0,60}?(\w+)\)(?:;|\n|$)'
  parameter_types: '^\w+\s*:\s*(?:express\.)?(?P<req>(?:Next(?:Api)?|Fastify)?Request)\b|^\w+\s*:\s*(?P<res>express\.Response|NextApiResponse)\b'
  handlers: '{{next}}@(?:Query|Param|Body|Headers|UploadedFile)\(|\}(?:: \w+)?, res\b[^\x1f]*{{next}}\{\s*(?:(?:query|params|body|headers|cookies)\s*,?\s*)+\}'

rules:
  - id: js-eval
    kind: eval
    fix: Parse data with `JSON.parse`, or look the action up in an object.
    find: '{{eval_words}}|\$where|\.(?:render|compile|template)\('
    checks:
      - {setting: '.*\(\$where', value: '\w{{any}}{{value}}|{{input}}'}
      - {call: '(?:ejs|pug)\.(?:render|compile)|(?:_|lodash)\.template', value: '{{input}}'}
      - {call: '{{eval}}', value: '{{value}}'}
      - {call: 'Function', args: {all: '{{value}}'}}
      - {call: '(?:window\.)?set(?:Timeout|Interval)', value: '\({{any}}{{value}}'}
    matches:
      - const result = eval(req.query.code);
      - window.eval(text)
      - "users.find({ $where: `this.name == '${name}'` });"
      - ejs.render(req.body.template);
      - new Function("a", body)
      - vm.runInNewContext(source, {})
      - setTimeout("show(" + id + ")", 10)
      - const text = `${eval(code)}`;
      - const quote = /["'`]/; eval(text)
      - const url = "http://a"; eval(text)
      - "// a line separator ends a comment\u2028eval(text)"
      - "let code = '';\nsocket.on('data', (chunk) => { code += chunk; });\neval(code);"
    passes:
      - page.$eval("a", read)
      - redis.eval(script, 0)
      - ejs.render(page, req.body);
      - eval("require")
      - new Function("a", "return a")
      - setTimeout(() => show("a" + id), 10)
      - setTimeout(callback, 10)
      - "class Node { eval(scope) { return 1; } }"
      - // eval(text)
      - "/*\n eval(text)\n*/"
      - <p>Never call eval(text)</p>
      - throw new Error("eval(text) is not allowed")

  - id: js-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|\.(?:query|execute|\w*[rR]aw\w*|\w+Where|having|literal)\(|\bdb\.\w+\('
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '.*\.(?:query|execute|raw|\$(?:query|execute)RawUnsafe)', value: '{{sql_with_name}}'}
      - {call: '.*\.(?:(?:and|or)?[wW]here|having)(?:Raw)?', value: '{{sql_condition}}', lacks: '\(\s*\{'}
      - {call: '.*\.(?:(?:where|orderBy|having)Raw|\$(?:query|execute)RawUnsafe)|{{owner}}(?:db|pool|conn|connection|knex|sequelize|create(?:Pool|Connection)\(\)|Pool\(\))\.(?:query|execute|raw)|(?i:sequelize)\.literal|(?:db|.*\.Database\(\))\.(?:all|run|exec|each|prepare)', value: '{{text_from_input}}', lacks: '\(\s*\{'}
    matches:
      - db.query(`SELECT * FROM users WHERE id = ${req.params.id}`);
      - db.query("SELECT * FROM users WHERE name = '" + name + "'");
      - db.query(`SELECT * FROM ${table}`);
      - users.whereRaw(`name = '${req.query.name}'`);
      - builder.andWhere(`user.name = '${name}'`);
      - query += " AND name = '" + name + "'";
      - query += ` ORDER BY ${column}`;
      - const sql = 'delete from users where id = ' + id;
      - "db.query(`\n  UPDATE users SET name = '${name}'\n`);"
    passes:
      - db.query("SELECT * FROM users WHERE id = $1", [id]);
      - db.query(`SELECT * FROM ${TABLE} WHERE id IN (${placeholders})`, ids);
      - db.query(`SELECT * FROM users WHERE id IN (${ids.map(() => "?").join(",")})`, ids);
      - db.query("SELECT * FROM users WHERE id = " + db.escape(id));
      - await sql`SELECT * FROM users WHERE id = ${id}`;
      - await prisma.$queryRaw`SELECT * FROM users WHERE id = ${id}`;
      - query += ` AND name = $${values.length}`;
      - text += ` AND ${other}`;
      - 'builder.where("user.name = :name", { name });'
      - query += ` AND name = ${builder.addParameter(name)}`;
      - query += ` LIMIT ${+count}`;
      - alert(`Select a file from ${folder}`);

  - id: js-command-injection
    kind: command-injection
    fix: Pass an array of arguments to `execFile` or `spawn`, without the `shell` option.
    find: '{{shell_words}}'
    checks:
      - {call: '{{shell}}', value: '{{value}}', lacks: '^[^,]*,\s*\['}
      - {call: '{{spawn}}', args: {0|1: '{{value}}', shell: '^true$'}, lacks: '^[\w.]+\(\s*["''][^"'']*["'']\s*,\s*\{'}
      - {call: '{{spawn}}|{{shell}}', args: {all: '{{shell_script}}'}}
      - {call: '{{spawn}}', value: '{{program_from_input}}'}
    matches:
      - exec(`ping ${host}`, done);
      - child_process.execSync("ls " + folder);
      - require("child_process").exec(req.query.command);
      - "import * as proc from 'node:child_process';\nproc.exec(command);"
      - "const run = util.promisify(require('child_process').exec);\nawait run(`ls ${folder}`);"
      - "const cp = require('child_process');\nconst run=require('util').promisify(cp.exec);\nrun(`ls ${folder}`);"
      - "const { exec: run } = require('child_process');\nrun(command);"
      - spawn("sh", ["-c", `ls ${folder}`]);
      - exec("bash", ["-c", "ls " + folder]);
      - 'spawn("ls", [folder], { shell: true });'
    passes:
      - const match = pattern.exec(text);
      - /a(b)/.exec(text)
      - execSync("git status");
      - exec("git status", (error, output) => {});
      - execFile("ping", [host]);
      - exec("git", ["status", folder]);
      - spawn("sh", ["-c", "ls $1", "sh", folder]);
      - 'spawn("npm", ["test"], { shell: true });'
      - 'spawn("npm test", { shell: true, cwd: folder });'
      - "function exec(step) {}\nexec(next);"

  - id: js-unsafe-deserialization
    kind: unsafe-deserialization
    fix: Use `JSON.parse`, or YAML's default schema, for data that others can write.
    find: 'unserialize|deepDeserialize|DEFAULT_FULL_SCHEMA'
    checks:
      - {call: '(?:.*(?i:seriali[sz]er?)\.)?unserialize|funcster\.deepDeserialize', value: '{{value}}'}
      - {call: '.*yaml\.load(?:All)?', has: 'DEFAULT_FULL_SCHEMA'}
    matches:
      - serialize.unserialize(req.cookies.profile);
      - 'yaml.load(text, { schema: yaml.DEFAULT_FULL_SCHEMA });'
    passes:
      - JSON.parse(req.cookies.profile);
      - yaml.load(text);
      - function unserialize(text) {}

  - id: js-xxe
    kind: xxe
    fix: Leave `noent` off.
    find: 'noent|replaceEntities'
    checks: [{setting: '.*(?i:xml).*\((?:noent|replaceEntities)', value: '^true$'}]
    matches: ['libxmljs.parseXml(text, { noent: true });']
    passes: ['libxmljs.parseXml(text, { noent: false });']

  - id: js-xss
    kind: xss
    fix: Set `textContent`, or escape or sanitise the value first.
    find: '(?:inner|outer|Adjacent)HTML|__html|bypassSecurityTrust|\.(?:html|write|writeln|send|end|append|prepend)\(|\bctx\.body\b|\bsrcdoc\b'
    checks:
      - {setting: '.*\.(?:inner|outer)HTML|.*\(__html', value: '{{value}}', lacks: '=\s*[\w.]+\.(?:inner|outer)HTML$'}
      - {call: '{{owner}}(?:document\.write(?:ln)?|bypassSecurityTrust(?:Html|Script|Url|ResourceUrl))|(?:\$|jQuery).*\.html', value: '{{value}}'}
      - {call: '.*\.insertAdjacentHTML', args: {1: '{{value}}'}}
      - {call: '(?:res|response)\.(?:(?:status|type|set|header)\(\)\.)*(?:send|write|end)', value: '\w{{any}}{{input}}|{{input}}[^\x1e\x1f]*[\w<]', not_args: {0: '{{next}}'}, lacks: '\(\s*[{\[][^\n]*[}\]]\s*\)$|type\(\W(?:json|te?xt\W\)|text/plain|application)', not_near: '{{not_html}}'}
      - {call: 'res\.(?:status\(\)\.)?send', value: '^{{input}}{{or_else}}$', near: '\breq\.(?:query|params)\b', lacks: '\(\s*(?:[{\[]|req\.\w+\))', not_near: '{{not_html}}|\w\s*=\s*req\.(?:body|query|params)\s*[;\n]'}
      - {setting: 'ctx\.body|.*\.srcdoc', value: '^\s*<\w{{any}}{{input}}'}
      - {call: '(?:reply\b.*\.send|c\.html)', value: '^\s*<\w{{any}}{{input}}'}
      - {call: '(?:\$|jQuery).*\.(?:append|prepend)', value: '{{input}}'}
    matches:
      - element.innerHTML = comment.text;
      - element.innerHTML += "<li>" + name + "</li>";
      - element.innerHTML = `<b>${name}</b>`;
      - document.write(location.hash);
      - $("#a").html(name);
      - $row.find("td").html("<b>" + name + "</b>");
      - this.sanitizer.bypassSecurityTrustHtml(text);
      - list.insertAdjacentHTML("beforeend", row);
      - "<div dangerouslySetInnerHTML={{ __html: post.body }} />"
      - res.send(req.query.name);
      - res.send("<h1>Hello " + req.query.name + "</h1>");
      - "const { name } = req.params;\nres.send(`<h1>${name}</h1>`);"
    passes:
      - element.textContent = comment.text;
      - element.innerHTML = "";
      - const text = $("#a").html();
      - $("#a").html("<hr>");
      - $("#a").html(escapeHtml(name));
      - context.html(page);
      - sanitizer.bypassSecurityTrustHtml(DOMPurify.sanitize(text));
      - "const html = DOMPurify.sanitize(comment.text);\nelement.innerHTML = html;"
      - if (element.innerHTML === text) {}
      - list.insertAdjacentHTML("beforeend", "<hr>");
      - "<div dangerouslySetInnerHTML={{ __html: sanitize(post.body) }} />"
      - res.send("Hello " + escapeHtml(req.query.name));
      - 'res.send({ kind: "user", name: req.query.name });'

  - id: js-path-traversal
    kind: path-traversal
    find: '\b(?:(?:read|write|append|send)File|create(?:Read|Write)Stream|unlink|rm|rmdir|mkdir|open|rename|copyFile|readdir|download|mv)(?:Sync)?\('
    checks:
      - call: '{{owner}}(?:(?:read|write|append|send)File|create(?:Read|Write)Stream|unlink|readdir|fs.*\.(?:rm|rmdir|mkdir|open)|res\.download|files\b.*\.mv)(?:Sync)?'
        value: '{{input}}'
        lacks: '\broot\s*[:}]'
        not_near: '{{path_check}}'
      - {call: 'fs.*\.(?:rename|copyFile)(?:Sync)?', args: {0|1: '{{input}}'}, not_near: '{{path_check}}'}
    matches:
      - fs.readFile(path.join(root, req.params.name), done);
      - "const { name } = req.query;\nres.sendFile(`${__dirname}/files/${name}`);"
    passes:
      - fs.readFile(path.join(folder, name), done);
      - fs.readFile(path.join(folder, path.basename(req.params.name)), done);
      - 'res.sendFile(req.params.name, { root: folder });'

  - id: js-ssrf
    kind: ssrf
    find: '\b(?:fetch|axios|got|needle|superagent|https?|request)[.(]|\.goto\('
    checks:
      - call: '(?:node-)?fetch|(?:axios|got|needle|superagent|request)(?:\.{{verb}})?|https?\.(?:get|request)|(?:page|.*\.newPage\(\))\.goto'
        args: {0|url: '{{host_from_input}}'}
        near: '\b(?:req|request|ctx)\b|@(?:Query|Param|Body)'
        not_near: '{{host_check}}'
    matches:
      - await fetch(req.query.url);
      - request(req.query.url).pipe(res);
      - "const { host } = req.body;\naxios.get(`http://${host}/status`);"
    passes:
      - await fetch(url);
      - await fetch(`https://api.invalid/users/${req.params.id}`);

  - id: js-open-redirect
    kind: open-redirect
    find: '\.redirect\('
    checks:
      - {call: '(?:res|response|reply|ctx)(?:\.\w+\(\))?\.redirect', args: {0|1: '{{host_from_input}}'}, not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
    matches:
      - 'res.redirect(req.query.next);'
      - 'res.redirect(302, req.body.returnTo);'
    passes:
      - 'res.redirect(url);'
      - 'res.redirect(`/users/${req.params.id}`);'
      - 'res.redirect(req.originalUrl);'

  - id: js-jwt-unverified
    kind: jwt-unverified
    fix: Use `jwt.verify` with the key and the allowed algorithms.
    find: '\bdecode\(|decodeJwt|jwt_?[dD]ecode|\balgorithms\b|UnsecuredJWT'
    checks:
      - {call: '(?:jwt|jsonwebtoken)\.decode', file_lacks: '\bverify\(', not_args: {1: '^{{value}}$'}}
      - {call: '(?:jwt|jwt-simple)\.decode', args: {2: '^true$'}}
      - {call: '{{owner}}verify', args: {algorithms: '(?i:\bnone\b)'}}
      # A browser may read its own token.
      - {call: '{{owner}}(?:decodeJwt|jwt[_-]?[dD]ecode)', value: '{{input}}', near: '\b(?:req|request|ctx)\.', file_lacks: '[vV]erify\('}
      - {call: '{{owner}}UnsecuredJWT\.decode'}
    matches:
      - const user = jwt.decode(token);
      - req.user = decodeJwt(req.headers.authorization);
      - 'jwt.verify(token, key, { algorithms: ["HS256", "none"] });'
    passes:
      - const { exp } = jwtDecode(localStorage.token);
      - 'jwt.verify(token, key, { algorithms: ["RS256"] });'
      - "const { header } = jwt.decode(token, { complete: true });\njwt.verify(token, keys[header.kid]);"

  - id: js-tls-disabled
    kind: tls-disabled
    fix: Leave the check on. For a private authority, pass its certificate as `ca`.
    find: 'rejectUnauthorized|strictSSL|NODE_TLS_REJECT_UNAUTHORIZED'
    checks:
      - {setting: '.*[.(](?:rejectUnauthorized|strictSSL)', value: '{{turned_off}}', not_if: '(?i:verif|insecure|unsafe|strict|reject)'}
      - {setting: '.*NODE_TLS_REJECT_UNAUTHORIZED\]?', value: '^0$', not_if: '{{opted_out}}'}
    matches:
      - "new https.Agent({ rejectUnauthorized: false });"
      - process.env.NODE_TLS_REJECT_UNAUTHORIZED = "0";
      - process.env["NODE_TLS_REJECT_UNAUTHORIZED"] = 0;
    passes:
      - "new https.Agent({ rejectUnauthorized: true });"
      - if (options.rejectUnauthorized === false) {}
      - if (flags.insecure) options.rejectUnauthorized = false;
      - "const strict = secure ? options.rejectUnauthorized : false;"

  - id: js-weak-hash
    kind: weak-hash
    find: '\bcreateHash\(|CryptoJS\.'
    checks:
      - {call: '{{owner}}createHash', value: '{{weak_hash}}', not_near: '{{plain_hashing}}'}
      - {call: '{{owner}}createHash', value: '{{weak_hash}}', near: 'update\([\w.]*{{credential}}'}
      - {call: '(?:CryptoJS|crypto-js)\.(?:MD5|SHA1)', not_near: '{{plain_hashing}}'}
    matches:
      - crypto.createHash("md5").update(password);
      - const signature = CryptoJS.SHA1(text);
    passes:
      - crypto.createHash("sha256");
      - const etag = crypto.createHash("sha1").update(body);
      - crypto.createHmac("sha1", key);

  - id: js-weak-cipher
    kind: weak-cipher
    find: '\bcreateCipher|CryptoJS\.'
    checks:
      - {call: 'crypto\.createCipher'}
      - {call: '{{owner}}createCipheriv', value: '{{weak_cipher}}'}
      - {name: '(?:CryptoJS|crypto-js)\.(?:(?:DES|TripleDES|RC4)\.encrypt|mode\.ECB)'}
    matches:
      - crypto.createCipher("aes192", password);
      - crypto.createCipheriv("aes-128-ecb", key, null);
    passes:
      - crypto.createCipheriv("aes-256-gcm", key, iv);

  - id: js-weak-random
    kind: weak-random
    fix: Use `crypto.randomUUID`, `crypto.randomBytes` or `crypto.getRandomValues`.
    find: '\brandom\('
    checks:
      - {call: '(?:Math|_|lodash)\.random'}
      - {call: 'Math\.random', stored_in: '{{code_name}}', near: 'random\(\)\s*\*\s*{{digits}}'}
    matches:
      - const resetToken = Math.random().toString(36);
    passes:
      - const delay = Math.random() * 100;
      - const token = crypto.randomUUID();

  - id: strict-eval
    kind: strict-eval
    find: '{{eval_words}}'
    checks: [{call: '{{eval}}|Function'}]
    matches: ['eval("1")', 'new Function("return 1")']
    passes: ['page.$eval("a", read)']

  - id: strict-shell
    kind: strict-shell
    find: '{{shell_words}}'
    checks:
      - {call: '{{shell}}', lacks: '^[^,]*,\s*\['}
      - {call: '{{spawn}}', args: {shell: '^true$'}}
      - {call: '{{spawn}}', args: {all: '(?:^|/)(?:ba|da|z)?sh{{next}}-[a-z]*c'}}
    matches: ['execSync("make")', 'spawn("make", { shell: true })']
    passes: ['execFile("make", ["all"])', 'pattern.exec(text)']
