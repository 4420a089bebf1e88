# Rules for Java. docs/rules.md describes the format.

parts:
  writer: '(?:.*\.getWriter\(\)|(?:response|resp?)\.getOutputStream\(\))(?:\.append\(\))*'
  exec: '{{owner}}(?:Runtime\.getRuntime\(\)|runtime)\.exec'
  builder: '{{owner}}ProcessBuilder(?:\(\)\.command)?'
  engine: '.*(?:[eE]ngine\w*(?:\(\))?\.eval|GroovyShell\(\)\.evaluate)'

flow:
  inputs: |
    \.get(?:Parameter(?:Values|Map|Names)?|QueryString|PathInfo|RequestURI|OriginalFilename|SubmittedFileName|(?:Query|Path)Parameters)\(
    |(?:^|\.)(?:req|request|getRequest\(\))\.(?:get(?:Headers?|HeaderNames|Cookies|InputStream|Reader|Parts?|RequestURL|ServletPath)|queryParams?|pathVariable|params|body)\(
    |^WebUtils\.getCookie\(|^ServletRequestUtils\.get\w*StringParameter|^ctx\.(?:(?:query|path|form)Param|header|cookie|body)\(|\.getNext\w*Entry\(\)\.getName\(|\.entries\(\)\.nextElement\(\)\.getName\(
  parameter_types: '\b(?P<request>(?:Http)?ServletRequest|WebRequest)\b|\b(?P<response>(?:Http)?ServletResponse)\b'
  # Spring also binds a string parameter that has no annotation.
  handlers: |
    {{next}}{{any}}@(?:Request(?:Param|Body|Header|Part)|PathVariable|CookieValue|ModelAttribute|MatrixVariable|(?:Query|Path|Form|Header|Cookie|Matrix|Bean)Param)\b
    |@(?:Get|Post|Put|Patch|Delete|Request)Mapping\b{{any}}{{next}}(?:final\s+)?String\b

rules:
  - id: java-eval
    kind: eval
    fix: Parse the text as data, or pass it to a fixed script as a variable.
    find: '\.(?:eval|evaluate|parseExpression)\('
    checks:
      - {call: '{{engine}}', value: '{{value}}'}
      - {call: '.*\.parseExpression', value: '{{input}}'}
      - {call: '{{owner}}SpelExpressionParser\(\)\.parseExpression', value: '{{value}}', not_near: 'SimpleEvaluationContext'}
    matches: ['new SpelExpressionParser().parseExpression(text);', 'engine.eval(script);', 'parser.parseExpression(request.getParameter("q"));']
    passes: ['engine.eval("1 + 1");', 'node.eval(scope);']

  - id: java-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|\.(?:execute|prepare|create\w*Query|query|(?:batchU|u)pdate|addBatch)'
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '.*\.(?:execute(?:Query|(?:Large)?Update)|prepare(?:Statement|Call)|addBatch|create\w*Query|queryFor\w+)', value: '{{sql_to_run}}'}
      - {call: '.*(?i:statement|stmt|jdbc\w*)(?:\(\))?\.(?:execute|query|update|batchUpdate)', value: '{{input}}'}
      - {call: '.*\.create\w*Query', value: '^\s*(?i:from)\s{{any}}{{sql_slot}}'}
      - {call: '.*\.(?:execute|query\w*|update)', value: '{{sql_with_name}}'}
    matches:
      - statement.executeQuery("SELECT * FROM users WHERE name = '" + name + "'");
      - manager.createQuery("from User where name = '" + name + "'");
      - String query = String.format("DELETE FROM users WHERE id = %s", id);
      - query.append(" AND name = '").append(name).append("'");
    passes:
      - connection.prepareStatement("SELECT * FROM users WHERE id = ?");
      - statement.executeQuery("SELECT * FROM " + TABLE);
      - class A { void f(int id) { statement.executeQuery("SELECT * FROM users WHERE id = " + id); } }

  - id: java-command-injection
    kind: command-injection
    fix: Give `ProcessBuilder` the program and each argument apart, with no shell.
    find: '\.exec\(|ProcessBuilder|\.command\('
    checks:
      - {call: '{{exec}}', value: '^[^\x1f]*{{value}}[^\x1f]*$', not_near: 'String\[\]\s+(?:cmd|command)\w*\s*[,)]'}
      - {call: '{{exec}}|{{builder}}', args: {all: '{{shell_script}}'}}
      - {call: '{{exec}}|{{builder}}', value: '{{program_from_input}}'}
    matches:
      - Runtime.getRuntime().exec("ping " + host);
      - new ProcessBuilder("sh", "-c", "ls " + folder).start();
      - Runtime.getRuntime().exec(new String[] {"sh", "-c", line});
    passes:
      - Runtime.getRuntime().exec("ls");
      - Runtime.getRuntime().exec(new String[] {"ping", host});
      - new ProcessBuilder("ls", folder).start();

  - id: java-unsafe-deserialization
    kind: unsafe-deserialization
    fix: Use JSON with fixed types, an `ObjectInputFilter`, or SnakeYAML's `SafeConstructor`.
    find: '\.(?:readObject|readUnshared|enableDefaultTyping|load|loadAll|fromXML)\(|UnsafeTagInspector|TrustedTagInspector'
    checks:
      - {call: '{{owner}}(?:ObjectInputStream|XMLDecoder)\(\)\.read(?:Object|Unshared)', not_near: 'ObjectInputFilter'}
      - {call: '\w+\.readObject', near: 'ObjectInputStream\s+\w+\s*[,)]', not_near: 'ObjectInputFilter|void\s+readObject\('}
      - {call: '.*\.enableDefaultTyping'}
      - {call: '.*\.fromXML', value: '{{input}}', file_lacks: 'allowTypes'}
      - {call: '{{owner}}Yaml\(\)\.load(?:All)?', value: '{{value}}', not_near: 'SafeConstructor|LoaderOptions|getResource'}
    matches:
      - "ObjectInputStream in = new ObjectInputStream(socket.getInputStream());\nObject value = in.readObject();"
      - class A { Object read(ObjectInputStream in) { return in.readObject(); } }
      - new Yaml().load(text);
    passes:
      - new Yaml(new SafeConstructor(options)).load(text);
      - reader.readObject();

  - id: java-xxe
    kind: xxe
    fix: Set the feature `disallow-doctype-decl`, or turn outside entities off.
    find: 'Factory\.new\w+\(|external-\w+-entities|SAX(?:Reader|Builder)\('
    checks:
      - call: '{{owner}}(?:(?:DocumentBuilder|SAXParser|XMLInput)Factory\.new(?:Instance|Factory)|SAXReader|SAXBuilder)'
        near: '\.(?:parse|read|build|createXML\w+Reader)\('
        not_near: 'disallow-doctype-decl|external-general-entities|ACCESS_EXTERNAL|SUPPORT_DTD|EXTERNAL_ENTITIES|SECURE_PROCESSING|setFeature'
      - {call: '.*\.setFeature', args: {0: 'external-(?:general|parameter)-entities', 1: '^true$'}}
    matches:
      - DocumentBuilderFactory.newInstance().newDocumentBuilder().parse(stream);
    passes:
      - "var factory = DocumentBuilderFactory.newInstance();\nfactory.setFeature(\"http://apache.org/xml/features/disallow-doctype-decl\", true);\nfactory.newDocumentBuilder().parse(stream);"
      - DocumentBuilderFactory.newInstance().newDocumentBuilder().newDocument();

  - id: java-xss
    kind: xss
    fix: Escape the value for HTML, or render it through a template.
    once: true
    find: '\.(?:print|println|printf|format|write|append)\(|"\s*<\w'
    checks:
      - {text: '|.*\.(?:ok|body)', value: '^\s*<\w{{any}}{{input}}', header: 'Mapping\b|@(?:GET|POST)\b', not_near: '(?i:xml)'}
      - {call: '{{writer}}\.(?:print|println|write|append)', value: '{{input}}', not_near: '{{not_html}}'}
      - {call: 'PrintWriter\(\)\.(?:print\w*|write)', args: {all: '{{input}}'}, near: 'PrintWriter\((?:response|resp?)\.getOutputStream', not_near: '{{not_html}}'}
      - {call: '{{writer}}\.(?:printf|format)', args: {all: '{{input}}'}, not_near: '{{not_html}}'}
    matches: ['response.getWriter().println("<h1>" + request.getParameter("name"));']
    passes: ['response.getWriter().println(Encode.forHtml(request.getParameter("name")));']

  - id: java-path-traversal
    kind: path-traversal
    find: '\b(?:RandomAccess|Zip)?File\w*\(|PrintWriter\(|\.write\(|Paths\.get|Path\.of|\bFiles\.|\.transferTo\('
    checks:
      - {call: '{{owner}}(?:File|File(?:Input|Output)Stream|FileReader|FileWriter|RandomAccessFile|ZipFile|PrintWriter|FileSystemResource|Paths\.get|Path\.of)', args: {all: '{{input}}'}, not_near: '{{path_check}}'}
      - {call: '{{owner}}Files\.(?:read\w+|write\w*|delete\w*|lines|list|new\w+|create(?:File|Director\w+))|.*\.(?:transferTo|getPart\(\)\.write)', value: '{{input}}', not_near: '{{path_check}}'}
      - {call: '{{owner}}Files\.(?:copy|move)', args: {1: '{{input}}'}, not_near: '{{path_check}}'}
    once: true
    # The name of an archive's entry is a whole path.
    safe: '(?i:basename|sanitiz|FilenameUtils\.getName|getFileName|File\(\)\.getName)'
    matches:
      - "var entry = zip.getNextEntry();\nnew File(root, entry.getName());"
      - new FileInputStream(new File(root, request.getParameter("name")));
      - class A { byte[] get(@RequestParam String name) { return Files.readAllBytes(Paths.get(ROOT, name)); } }
    passes:
      - new File(root, name);
      - new File(root, FilenameUtils.getName(request.getParameter("name")));

  - id: java-ssrf
    kind: ssrf
    find: '\.(?:open(?:Connection|Stream)|(?:get|post)For\w+|exchange|uri|url|connect|newBuilder)\(|\bHttp(?:Get|Post|Put|Delete)\('
    checks:
      - {call: '.*\.open(?:Connection|Stream)', args: {object: '{{host_from_input}}'}, not_near: '{{host_check}}'}
      - {call: '.*\.(?:(?:get|post)For(?:Object|Entity)|exchange|uri)|Http(?:Get|Post|Put|Delete)|.*Request\.(?:Builder\(\)\.url|newBuilder)|Jsoup\.connect', value: '{{host_from_input}}', not_near: '{{host_check}}'}
    matches:
      - new URL(request.getParameter("url")).openStream();
      - class A { String get(@RequestParam String url) { return rest.getForObject(url, String.class); } }
    passes:
      - new URL("https://api.invalid/" + request.getParameter("id")).openStream();

  - id: java-open-redirect
    kind: open-redirect
    find: 'sendRedirect\(|RedirectView\('
    checks:
      - {call: '.*\.sendRedirect|{{owner}}RedirectView', value: '{{host_from_input}}', not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
    matches:
      - 'response.sendRedirect(request.getParameter("next"));'
    passes:
      - 'response.sendRedirect("/users/" + request.getParameter("id"));'
      - 'response.sendRedirect(request.getContextPath() + "/login");'

  - id: java-jwt-unverified
    kind: jwt-unverified
    fix: Verify the token with its key, as `parseSignedClaims` or `JWT.require(...).build().verify` does.
    find: 'parseClaimsJwt|parseUnsecured|JWT\.decode|Algorithm\.none'
    checks:
      - {call: '.*\.parse(?:ClaimsJwt|Unsecured\w+)|Algorithm\.none'}
      - {call: 'JWT\.decode', file_lacks: '\.verify\('}
    matches: ['Jwts.parser().parseClaimsJwt(token);', 'JWT.decode(token);']
    passes: ['Jwts.parser().verifyWith(key).build().parseSignedClaims(token);']

  - id: java-tls-disabled
    kind: tls-disabled
    find: '[hH]ostnameVerifier|ALLOW_ALL_HOSTNAME|TrustAllStrategy|InsecureTrustManagerFactory|X509TrustManager'
    checks:
      - {name: '.*(?:(?:NoopHostnameVerifier|TrustAllStrategy|InsecureTrustManagerFactory)\.INSTANCE|ALLOW_ALL_HOSTNAME_VERIFIER)', not_if: '{{opted_out}}'}
      - {call: 'NoopHostnameVerifier|TrustAllStrategy', not_if: '{{opted_out}}'}
      - {call: '{{owner}}\w*[hH]ostnameVerifier', has: '->\s*true\b|\{\s*return\s+true;', not_if: '{{opted_out}}'}
      - {call: 'X509TrustManager', has: 'checkServerTrusted\([^)]*\)[^{]*\{\s*\}'}
    matches:
      - connection.setHostnameVerifier((host, session) -> true);
      - var all = new X509TrustManager() { public void checkServerTrusted(X509Certificate[] chain, String type) {} };
    passes:
      - connection.setHostnameVerifier(verifier);

  - id: java-weak-hash
    kind: weak-hash
    find: 'MessageDigest|DigestUtils'
    checks:
      - {call: '{{owner}}MessageDigest\.getInstance', value: '{{weak_hash}}', not_near: '{{plain_hashing}}'}
      - {call: 'DigestUtils\.(?:md5|sha1)\w*', not_near: '{{plain_hashing}}'}
    matches: ['MessageDigest.getInstance("MD5");']
    passes: ['MessageDigest.getInstance("SHA-256");']

  - id: java-weak-cipher
    kind: weak-cipher
    find: 'Cipher\.getInstance'
    checks: [{call: '{{owner}}Cipher\.getInstance', value: '{{weak_cipher}}|^AES$', not_args: {0: '^RSA'}}]
    matches: ['Cipher.getInstance("AES/ECB/PKCS5Padding");', 'Cipher.getInstance("DES");', 'Cipher.getInstance("AES");']
    passes: ['Cipher.getInstance("AES/GCM/NoPadding");', 'Cipher.getInstance("RSA/ECB/OAEPPadding");']

  - id: java-weak-random
    kind: weak-random
    fix: Use `SecureRandom`.
    find: '\.next[A-Z]\w*\(|\.ints\(|\brandom\w*\('
    checks:
      - {call: '{{owner}}(?:(?:Random|SplittableRandom|ThreadLocalRandom\.current)\(\)\.(?:next\w+|ints)|Math\.random|RandomStringUtils\.(?:insecure\(\)\.next|random)\w*)', lacks: 'SecureRandom'}
      - {call: '{{owner}}Random\(\)\.nextInt', stored_in: '{{code_name}}', has: '{{digits}}'}
    matches: ['long token = new Random().nextLong();']
    passes: ['long token = new SecureRandom().nextLong();']

  - id: strict-eval
    kind: strict-eval
    find: '\.eval(?:uate)?\('
    checks: [{call: '{{engine}}'}]
    matches: ['engine.eval("1");']
    passes: ['node.eval(scope);']

  - id: strict-shell
    kind: strict-shell
    find: '\.exec\(|ProcessBuilder'
    checks:
      - {call: '{{exec}}'}
      - {call: '{{builder}}', args: {all: '(?:^|/)(?:ba|da|z)?sh{{next}}-[a-z]*c'}}
    matches: ['Runtime.getRuntime().exec("make");']
    passes: ['new ProcessBuilder("make");']
