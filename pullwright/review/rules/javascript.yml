# Security rules for JavaScript and TypeScript. pullwright/review/scanning.py says what each key means.

parts:
  string: |
    "(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`$\\]|\\.|\$+[^{`$]|\$\{(?:\w+\.)*[A-Z_][A-Z0-9_]*\})*\$*`
  constant: '{{string}}(?:\s*\+\s*{{string}})*'
  # Text with a value built into it.
  assembled: '(?:{{string}}\s*\+\s*)*(?:`[^`]*\$\{|{{string}}\s*\+\s*[a-z_$(])'
  arguments: '(?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*?'
  # What comes before a name that is not a property. It takes in `function`, for `definition` to see.
  bare: '\bfunction\s+|^|[^\w.$#]'
  definition: 'function\s|[^(]*\((?:[^()]*\)\s*\{|\s*\w+\??\s*:)'
  shell_script: |
    ["'](?:/[\w/]*/)?(?:ba|da|z)?sh["'],\s*\[\s*["']-[a-z]*c["'],\s*(?:{{assembled}}|req\.)
  cleaned: '(?i:escape|sanitize|purify|encode)[\w.]*\('
  sql: |
    SELECT\s|INSERT\s+(?:OR\s+\w+\s+)?INTO\s|UPDATE\s+\S+\s+SET\s|DELETE\s+FROM\s|DROP\s+TABLE\s
    |(?i:select\s+(?:\*|count\(\S+\))\s+from\s|select\s+[\w.]+(?:,\s*[\w.]+)*\s+from\s+\S+\s+where\s
    |insert\s+into\s+\S+\s*(?:\(|values)|update\s+\S+\s+set\s+\w+\s*=|delete\s+from\s+\S+\s+where\s)
  # A piece that is added to a query.
  clause: |
    (?:WHERE|AND|OR|HAVING)\s+\(?[\w.${}]+\s*(?:[=<>]|!=|I?LIKE\s|IN\s)|(?:ORDER|GROUP)\s+BY\s|(?:LIMIT|OFFSET)\s+[$"']
    |(?:where|and|or)\s+[\w.]+\s*(?:=|like)\s*'
  safe_field: '\$\{(?:(?:\w+\.)*[A-Z_][A-Z0-9_]*|\w*(?i:placeholders?)|[\w.]*escape\w*\([^{}]*\))\}'

rules:
  - id: js-eval
    title: Text is run as code
    cwe: 95
    severity: high
    explanation: The text is compiled and run, so whoever controls it controls the program.
    fix: Parse data with `JSON.parse`, or look the action up in an object.
    pattern: |
      (?:{{bare}}|\b(?:window|global|globalThis)\.)(eval)[ \t]*\(|\bnew\s+Function\(
      |\bvm\.runIn(?:This|New)?Context\(|\bset(?:Timeout|Interval)\(\s*{{assembled}}
    unless: '{{definition}}|[^(]*\((?:\s*{{constant}}\s*,?)*\s*\)'
    matches:
      - const result = eval(req.query.code);
      - window.eval(text)
      - new Function("a", body)
      - vm.runInNewContext(source, {})
      - setTimeout("show(" + id + ")", 10)
      - const text = `${eval(code)}`;
      - const quote = /["'`]/; eval(text)
      - const url = "http://a"; eval(text)
    passes:
      - page.$eval("a", read)
      - redis.eval(script, 0)
      - eval("require")
      - new Function("a", "return a")
      - setTimeout(() => show("a" + id), 10)
      - "class Node { eval(scope) { return 1; } }"
      - // eval(text)
      - "/*\n eval(text)\n*/"
      - throw new Error("eval(text) is not allowed")

  - id: js-sql-injection
    title: SQL is built from a value
    cwe: 89
    severity: high
    explanation: A value that is formatted into a query can change what the query does.
    fix: Leave a placeholder in the query and pass the value as a parameter.
    # A template that follows a name is tagged, and the tag turns its values into parameters.
    pattern: |
      (?:^|[^\w>)]|=>)(["'`])(?:\s*{{sql}}|[ ]{{clause}})
    only_if: '(?s:=>|.)?{{assembled}}'
    unless: |
      (?s:=>|.)?(?:`(?:[^`$]|\$[^{]|{{safe_field}}|\$\$\{[^{}]*\})*`|{{constant}}\s*\+\s*[\w.]*escape\w*\([^()]*\))\s*[^\s+]
    matches:
      - db.query(`SELECT * FROM users WHERE id = ${req.params.id}`);
      - db.query("SELECT * FROM users WHERE name = '" + name + "'");
      - query += " AND name = '" + name + "'";
      - query += ` ORDER BY ${column}`;
      - const sql = 'delete from users where id = ' + id;
      - "db.query(`\n  UPDATE users SET name = '${name}'\n`);"
    passes:
      - db.query("SELECT * FROM users WHERE id = $1", [id]);
      - db.query(`SELECT * FROM ${TABLE} WHERE id IN (${placeholders})`, ids);
      - db.query("SELECT * FROM users WHERE id = " + db.escape(id));
      - await sql`SELECT * FROM users WHERE id = ${id}`;
      - await prisma.$queryRaw<User[]>`SELECT * FROM users WHERE id = ${id}`;
      - query += ` AND name = $${values.length}`;
      - text += ` AND ${other}`;
      - alert(`Select a file from ${folder}`);

  - id: js-command-injection
    title: A shell runs a command built from a value
    cwe: 78
    severity: high
    explanation: The shell reads characters such as `;` and `$()` in the value as further commands.
    fix: Pass an array of arguments to `execFile` or `spawn`, without the `shell` option.
    pattern: |
      (?:{{bare}}|\b(?:child_?[pP]rocess|cp|shell|shelljs)\.|child_process["']\)\.)(exec|execSync|execAsync)\(
      |\b(?:spawn|execFile)(?:Sync)?\({{arguments}}\b(shell)\s*:\s*true
      |\b(?:spawn|execFile)(?:Sync)?\(\s*{{shell_script}}
    unless: |
      {{definition}}|[^(]*\(\s*(?:\)|{{constant}}\s*(?:\)|,\s*(?:[^\s\[a-z]|function|callback|cb|done|opt|\[(?:\s*{{string}}\s*,?)*\s*\])))
      |[^(]*\bexec(?:Sync|Async)?\(\s*["'][\w./-]*(?:[^h"'\s]|[^s"'\s]h)["']\s*,\s*\[
    matches:
      - exec(`ping ${host}`, done);
      - child_process.execSync("ls " + folder);
      - require("child_process").exec(req.query.command);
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
      - function exec(command) {}

  - id: js-unsafe-deserialization
    title: Loading this data can run code
    cwe: 502
    severity: high
    explanation: The format can hold functions, so whoever supplies the data controls the process.
    fix: Use `JSON.parse` for data that others can write.
    pattern: |
      (?:{{bare}}|(?i:seriali[sz]er?)(?:["']\))?\.)(unserialize)\(|\bfuncster\.deepDeserialize\(
      |\byaml\.load(?:All)?\({{arguments}}DEFAULT_FULL_SCHEMA
    unless: '{{definition}}'
    matches:
      - serialize.unserialize(req.cookies.profile);
      - 'yaml.load(text, { schema: yaml.DEFAULT_FULL_SCHEMA });'
    passes:
      - JSON.parse(req.cookies.profile);
      - yaml.load(text);
      - function unserialize(text) {}

  - id: js-xss
    title: A value reaches HTML unescaped
    cwe: 79
    severity: high
    explanation: Markup in the value runs as script in the browser of whoever views the page.
    fix: Set `textContent`, or escape or sanitise the value first.
    pattern: |
      \.(?:inner|outer)HTML\s*\+?=[^=]|\bdocument\.write(?:ln)?\(|\.insertAdjacentHTML\(\s*{{string}}\s*,
      |\bdangerouslySetInnerHTML\s*[=:]\s*\{\{?\s*__html\s*:
      |(?:(?:\$|\bjQuery)\({{arguments}}\)|\$\w+)(?:\s*\.\w+\({{arguments}}\))*?\s*(\.html)\(\s*[^\s)]
      |\.bypassSecurityTrust(?:Html|Script|Url|ResourceUrl)\(|(?:^|[^\w.])(bypassSecurityTrustHtml)\(\w+\)
      |\bres\.(?:status\(\d+\)\.)?(?:send|write|end)\(\s*
      (?:`[^`]*\$\{\s*|(?:(?:{{string}}|[\w.]+)\s*\+\s*)+)req\.(?:query|params|body)\b
    unless: |
      (?:\.\w+\s*\+?=|document\.\w+\(|\.insert[^,]*,|danger[^_]*__html\s*:
      |(?:\$|jQuery)[^;]*?\.html\(|(?s:.)?bypass\w+\()\s*
      (?:{{constant}}\s*(?:[^\s+]|$)|[^;\n]*{{cleaned}})
    matches:
      - element.innerHTML = comment.text;
      - element.innerHTML += "<li>" + name + "</li>";
      - element.innerHTML = `<b>${name}</b>`;
      - document.write(location.hash);
      - $("#a").html(name);
      - $row.find("td").html("<b>" + name + "</b>");
      - this.sanitizer.bypassSecurityTrustHtml(text);
      - bypassSecurityTrustHtml(text);
      - list.insertAdjacentHTML("beforeend", row);
      - "<div dangerouslySetInnerHTML={{ __html: post.body }} />"
      - res.send("<h1>Hello " + req.query.name + "</h1>");
      - res.send(`<h1>${req.params.name}</h1>`);
    passes:
      - element.textContent = comment.text;
      - element.innerHTML = "";
      - const text = $("#a").html();
      - $("#a").html("<hr>");
      - $("#a").html(escapeHtml(name));
      - context.html(page);
      - sanitizer.bypassSecurityTrustHtml(DOMPurify.sanitize(text));
      - sanitizer.bypassSecurityTrustHtml("<hr>");
      - element.innerHTML = DOMPurify.sanitize(comment.text);
      - if (element.innerHTML === text) {}
      - list.insertAdjacentHTML("beforeend", "<hr>");
      - "<div dangerouslySetInnerHTML={{ __html: sanitize(post.body) }} />"
      - res.send("Hello " + escapeHtml(req.query.name));

  - id: js-tls-disabled
    title: The TLS certificate is not checked
    cwe: 295
    severity: high
    explanation: Anyone on the network path can pose as the server, and read or change the traffic.
    fix: Leave the check on. For a private authority, pass its certificate as `ca`.
    pattern: |
      ["']?\b(?:rejectUnauthorized|strictSSL)["']?(?::|\s*=)\s*false\b
      |["']?\bNODE_TLS_REJECT_UNAUTHORIZED["']?\]?\s*[:=]\s*["'`]?0
    matches:
      - "new https.Agent({ rejectUnauthorized: false });"
      - process.env.NODE_TLS_REJECT_UNAUTHORIZED = "0";
      - process.env["NODE_TLS_REJECT_UNAUTHORIZED"] = 0;
    passes:
      - "new https.Agent({ rejectUnauthorized: true });"
      - if (options.rejectUnauthorized === false) {}
      - "const strict = secure ? options.rejectUnauthorized : false;"

  - id: js-weak-hash
    title: Broken hash function
    cwe: 328
    severity: medium
    explanation: MD5 and SHA-1 collisions can be made at will, and both are too fast to protect passwords.
    fix: Use SHA-256, or scrypt or Argon2 for passwords.
    pattern: |
      \bcreateHash\(\s*["'`](?i:md[45]|sha-?1)["'`]|\bCryptoJS\.(?:MD5|SHA1)\(
    matches:
      - crypto.createHash("md5").update(password);
      - CryptoJS.SHA1(text);
    passes:
      - crypto.createHash("sha256");
      - crypto.createHmac("sha1", key);

  - id: js-weak-cipher
    title: Broken cipher or mode
    cwe: 327
    severity: medium
    explanation: DES and RC4 can be broken, and ECB mode or a fixed IV shows which messages are equal.
    fix: Use `createCipheriv` with AES-GCM and a fresh IV.
    pattern: |
      \bcrypto\.createCipher\(|\bcreateCipheriv\(\s*["'`](?i:des|rc[24]|bf|[\w-]+-ecb)
      |\bCryptoJS\.(?:(?:DES|TripleDES|RC4)\.encrypt|mode\.ECB)\b
    matches:
      - crypto.createCipher("aes192", password);
      - crypto.createCipheriv("aes-128-ecb", key, null);
    passes:
      - crypto.createCipheriv("aes-256-gcm", key, iv);

  - id: js-weak-random
    title: A secret comes from a predictable generator
    cwe: 338
    severity: medium
    explanation: The output of `Math.random` can be predicted from earlier output.
    fix: Use `crypto.randomUUID`, `crypto.randomBytes` or `crypto.getRandomValues`.
    pattern: '(?i:password|secret|token|api_?key|session_?id|nonce|salt|\botp)[ ]*[=:][^=\n;,][^\n;,]*?\bMath\.random\('
    matches:
      - const resetToken = Math.random().toString(36);
    passes:
      - const delay = Math.random() * 100;
      - const token = crypto.randomUUID();
