# Rules for Rust. docs/rules.md describes the format.

parts:
  shell: '{{owner}}Command\.new\(\).*\.args?'
  starts_shell: 'new\(\s*"(?:/[\w/]*/)?(?:(?:ba|da|z)?sh|cmd|powershell)"\s*\)'

flow:
  inputs: '^(?:req|request)\.(?:match_info|query_string|uri|param|headers|cookie)\('
  parameter_types: ':\s*&?(?P<req>HttpRequest)$'
  # Rocket binds a route's strings. It checks a `PathBuf` itself.
  handlers: |
    {{next}}(?:.*\b(?:Query|Form|Json|(?:web|extract)::Path)<|Path\(|\w+: Path<)
    |#\[(?:get|post|put|patch|delete)\("[^"]*<{{any}}{{next}}\w+: (?:String|&str)$

rules:
  - id: rust-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|\b(?:sql_)?query\w*\('
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '{{owner}}(?:query(?:_as|_one|_row)?|sql_query|execute|prepare)', value: '{{sql_with_name}}'}
      - {call: 'sqlx\.query\w*|{{owner}}sql_query', value: '{{input}}'}
    matches:
      - fn f() { sqlx::query(&format!("SELECT * FROM users WHERE name = '{}'", user.name)); }
      - 'fn f(name: &str) { let query = format!("DELETE FROM users WHERE name = ''{name}''"); }'
    passes:
      - fn f() { sqlx::query("SELECT * FROM users WHERE id = $1").bind(id); }
      - 'fn f(count: u32) { let query = format!("SELECT * FROM users LIMIT {count}"); }'

  - id: rust-command-injection
    kind: command-injection
    fix: Give `Command` the program and each argument apart, with no shell.
    find: '\.args?\(|Command::new'
    checks:
      - {call: '{{owner}}Command\.new', value: '{{program_from_input}}'}
      - {call: '{{shell}}', has: '{{starts_shell}}\s*\.arg\("[-/]\w*[cC]"\)', not_named: '\.arg\(\).*\.arg\(\)', value: '{{value}}'}
      - {call: '{{shell}}', has: '{{starts_shell}}', value: '^[-/]\w*[cC]{{next}}[^\x1f]*{{value}}'}
    matches:
      - fn f() { Command::new("sh").arg("-c").arg(format!("ls {}", folder)).output(); }
      - fn f() { std::process::Command::new("bash").args(["-c", &line]); }
    passes:
      - fn f() { Command::new("ls").arg(folder); }
      - fn f() { Command::new("sh").arg("-c").arg("ls $0").arg(folder); }

  - id: rust-xss
    kind: xss
    fix: Escape the value for HTML, or render it through a template.
    find: 'Html\(|\.body\(|::html\('
    checks:
      - {call: '{{owner}}(?:Html|RawHtml|reply\.html)', value: '{{input}}'}
      - {call: 'HttpResponse\b.*\.body', value: '{{input}}', has: 'text/html|ContentType::html'}
    matches: ['async fn f(Path(name): Path<String>) { Html(format!("<h1>{name}</h1>")); }']
    passes: ['async fn f(Path(name): Path<String>) { Html(format!("<h1>{}</h1>", html_escape::encode_text(&name))); }']

  - id: rust-path-traversal
    kind: path-traversal
    find: '(?:File|\bfs)::'
    checks:
      - {call: '{{owner}}(?:(?:Named)?File\.(?:open(?:_async)?|create)|fs\.(?:read\w*|write|copy|rename|create_dir\w*|remove_\w+))', value: '{{input}}', not_near: '{{path_check}}'}
    matches: ['async fn f(Path(name): Path<String>) { fs::read(format!("files/{name}")); }']
    passes: ['fn f(name: &str) { fs::read(name); }']

  - id: rust-ssrf
    kind: ssrf
    find: '\b(?:get|post)\('
    checks:
      - {call: '(?:reqwest\b.*|ureq|client|Client\.new\(\))\.(?:get|post)', value: '{{host_from_input}}', not_near: '{{host_check}}'}
    matches: ['async fn f(query: Query<Target>) { reqwest::get(&query.url).await; }']
    passes: ['async fn f(url: &str) { reqwest::get(url).await; }']

  - id: rust-jwt-unverified
    kind: jwt-unverified
    fix: Use `decode` with the key and a `Validation` that checks the signature.
    find: 'insecure_d'
    checks: [{call: '{{owner}}(?:insecure_disable_signature_validation|(?:dangerous_)?insecure_decode)'}]
    matches: ['fn f() { validation.insecure_disable_signature_validation(); }']
    passes: ['fn f() { decode::<Claims>(token, &key, &validation); }']

  - id: rust-tls-disabled
    kind: tls-disabled
    find: 'danger_accept_invalid|SslVerifyMode'
    checks:
      - {call: '.*danger_accept_invalid_(?:certs|hostnames)', value: '^true$', not_if: '{{opted_out}}'}
      - {call: '.*\.set_verify', has: 'SslVerifyMode::NONE', not_if: '{{opted_out}}'}
    matches: ['fn f() { Client::builder().danger_accept_invalid_certs(true).build(); }']
    passes: ['fn f() { Client::builder().danger_accept_invalid_certs(options.insecure); }']

  - id: rust-weak-hash
    kind: weak-hash
    find: '\b(?:[mM]d5|Sha1)::'
    checks: [{call: '{{owner}}(?:md5\.compute|(?:Md5|Sha1)\.(?:new|digest))', not_near: '{{plain_hashing}}'}]
    matches: ['fn f() { md5::compute(password); }']
    passes: ['fn f() { Sha256::digest(data); }']

  - id: strict-shell
    kind: strict-shell
    find: 'Command::new'
    checks: [{call: '{{owner}}Command\.new', has: '{{starts_shell}}'}]
    matches: ['fn f() { Command::new("sh").arg("-c").arg("make"); }']
    passes: ['fn f() { Command::new("make"); }']
