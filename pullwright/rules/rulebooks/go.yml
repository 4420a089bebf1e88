# Rules for Go. docs/rules.md describes the format.

flow:
  inputs: |
    ^(?:r|req|request|(?:c|ctx)\.Request(?:\(\))?)\.(?:URL\.(?:Query\(|Path|RawQuery)|(?:Post|Multipart)?Form(?:Value)?\b|PathValue|Header\b|Body|Cookies?\(|Referer\(|UserAgent\(|RequestURI)
    |^(?:c|ctx)\.(?:(?:Default|Get)?(?:Query|PostForm)(?:Array|Param)?|Params?|FormValue|GetHeader|Cookies?|GetRawData|(?:Should|Must)?Bind\w*|(?:Body|Query)Parser)\(
    |^mux\.Vars\(|^chi\.URLParam\(|^params\.ByName\(|\.File\[\]\.Name$|^tar\.NewReader\(\)\.Next\(\)\.Name$
  parameter_types: '(?P<r>\*http\.Request)$|(?P<w>http\.ResponseWriter)$|(?P<c>(?:gin|echo)\.Context|fiber\.Ctx)$|(?P<params>httprouter\.Params)$'

rules:
  - id: go-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|\.(?:Query|Exec|Raw|Where|Having|Order|Prepare|Group|Joins)\w*\('
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '.*\.(?:Query(?:Row)?x?|Exec|Raw|Prepare)', value: '{{sql_with_name}}'}
      - {call: '.*\.(?:Query(?:Row)?x?|Exec|Prepare)Context', args: {1: '{{sql_to_run}}'}}
      - {call: '{{owner}}(?:(?i:db|tx)\b|(?:sqlx?|gorm)\.Open).*\.(?:Query(?:Row)?x?|Exec|Prepare|Raw|Where|Order|Group|Joins)', value: '{{input}}', lacks: '\((?:&|[\w.]+\{|map\[)[^"]*$'}
      - {call: '.*\.(?:Where|Having)', value: '{{sql_condition}}', lacks: '\(&?[\w.]+\{'}
    matches:
      - db.Where("name = '" + name + "'").First(&user)
      - db.Query(fmt.Sprintf("SELECT * FROM users WHERE name = '%s'", name))
      - db.Exec("DELETE FROM users WHERE id = " + id)
      - db.Order(c.Query("sort"))
    passes:
      - db.Query("SELECT * FROM users WHERE id = $1", id)
      - db.Where("name = ?", name).First(&user)
      - db.Query(fmt.Sprintf("SELECT * FROM users LIMIT %d", count))
      - "const table = \"users\"\nfunc f() { db.Query(\"SELECT * FROM \" + table) }"

  - id: go-command-injection
    kind: command-injection
    fix: Give `exec.Command` the program and each argument apart, with no shell.
    find: '\bCommand(?:Context)?\('
    checks:
      - {call: 'exec\.Command(?:Context)?', args: {all: '{{shell_script}}'}}
      - {call: 'exec\.Command', value: '{{program_from_input}}'}
      - {call: 'exec\.CommandContext', args: {1: '{{program_from_input}}'}}
    matches:
      - exec.Command("sh", "-c", "ls "+folder)
      - "func f(line string) {\n\texec.CommandContext(ctx,\n\t\t\"bash\", \"-c\", line)\n}"
    passes:
      - exec.Command("ls", folder)
      - exec.Command("sh", "-c", "ls | wc")
      - // exec.Command("sh", "-c", line)

  - id: go-xss
    kind: xss
    fix: Pass the plain string to `html/template`, which escapes it.
    find: 'template\.(?:HTML|JS)|Fprint|\.(?:Write|WriteString|HTML|Data)\(|"<\w'
    checks:
      - {call: 'template\.(?:HTML|JS|HTMLAttr)', value: '{{value}}'}
      - {call: 'fmt\.Fprint(?:f|ln)?|io\.WriteString', has: '\((?:w|rw|res|resp|writer|c\.Writer),', args: {all: '<\w{{any}}{{input}}'}, not_near: '{{not_html}}'}
      - {call: '(?:w|c\.Writer)\.Write(?:String)?', value: '<\w{{any}}{{input}}', not_near: '{{not_html}}'}
      # The server guesses the type from how the body starts.
      - {call: 'w\.Write', value: '^{{input}}', not_near: 'Content-Type'}
      - {call: 'fmt\.Fprint(?:f|ln)?|io\.WriteString', has: '\(w,', args: {1: '^{{input}}'}, not_near: 'Content-Type'}
      - {call: 'fmt\.Fprint(?:f|ln)?|io\.WriteString|w\.Write', has: '\(w,|\.Write\(', args: {all: '{{input}}'}, near: '"text/html'}
      - {call: 'c\.HTML', args: {1: '<\w{{any}}{{input}}'}}
      - {call: 'c\.Data', args: {1: '^text/html', 2: '{{input}}'}}
    matches:
      - body := template.HTML(comment.Text)
      - fmt.Fprintf(w, "<h1>%s</h1>", r.FormValue("name"))
    passes:
      - body := template.HTML("<hr>")
      - fmt.Fprintf(w, "<h1>%s</h1>", html.EscapeString(r.FormValue("name")))

  - id: go-path-traversal
    kind: path-traversal
    find: '\.(?:Open|OpenFile|ReadFile|WriteFile|Create|Remove|RemoveAll|ReadDir|Mkdir|MkdirAll|Rename|ServeFile|File|FileAttachment|Attachment|SendFile|SaveUploadedFile)\('
    checks:
      - {call: '(?:os|ioutil)\.(?:Open|OpenFile|ReadFile|WriteFile|Create|Remove|RemoveAll|ReadDir|Mkdir(?:All)?|Rename)|c\.(?:File|(?:File)?Attachment|SendFile)', value: '{{input}}', not_near: '{{path_check}}'}
      - {call: 'os\.Rename|c\.SaveUploadedFile', args: {1: '{{input}}'}, not_near: '{{path_check}}'}
      - {call: 'http\.ServeFile', args: {2: '{{input}}'}, lacks: 'URL\.Path', not_near: '{{path_check}}'}
    matches:
      - "func f() {\n\tname := r.URL.Query().Get(\"name\")\n\tdata, err := os.ReadFile(filepath.Join(root, name))\n}"
      - "func f(z *zip.Reader) {\n\tfor _, entry := range z.File {\n\t\tos.Create(filepath.Join(root, entry.Name))\n\t}\n}"
    passes:
      - os.ReadFile(filepath.Join(root, filepath.Base(r.FormValue("name"))))
      - os.ReadFile(name)

  - id: go-ssrf
    kind: ssrf
    find: '\.(?:Get|Post|PostForm|Head|NewRequest\w*)\('
    checks:
      - {call: '(?:http|{{owner}}\w*[cC]lient(?:\(\))?)\.(?:Get|Post|PostForm|Head)', value: '{{host_from_input}}', not_near: '{{host_check}}'}
      - {call: 'http\.NewRequest', args: {1: '{{host_from_input}}'}, not_near: '{{host_check}}'}
      - {call: 'http\.NewRequestWithContext', args: {2: '{{host_from_input}}'}, not_near: '{{host_check}}'}
    matches:
      - http.Get(r.URL.Query().Get("url"))
    passes:
      - http.Get("https://api.invalid/users/" + r.FormValue("id"))

  - id: go-open-redirect
    kind: open-redirect
    find: '\.Redirect\('
    checks:
      - {call: 'http\.Redirect', args: {2: '{{host_from_input}}'}, not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
      - {call: '(?:c|ctx)\.Redirect', args: {1: '{{host_from_input}}'}, not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
    matches:
      - 'http.Redirect(w, r, r.URL.Query().Get("next"), http.StatusFound)'
    passes:
      - 'http.Redirect(w, r, "/users/"+r.FormValue("id"), http.StatusFound)'

  - id: go-jwt-unverified
    kind: jwt-unverified
    fix: Use `jwt.Parse` with a key function and `jwt.WithValidMethods`.
    find: 'ParseUnverified|UnsafeAllowNone|UnsafeClaimsWithout'
    checks:
      - {name: '.*\.(?:ParseUnverified|UnsafeAllowNoneSignatureType|UnsafeClaimsWithoutVerification)'}
    matches: ['token, _, err := jwt.NewParser().ParseUnverified(text, claims)']
    passes: ['token, err := jwt.Parse(text, key)']

  - id: go-tls-disabled
    kind: tls-disabled
    find: 'InsecureSkipVerify'
    checks:
      - {setting: '{{owner}}InsecureSkipVerify', value: '^true$', not_if: '(?i:verif|insecure|skip)', not_near: 'Verify(?:PeerCertificate|Connection)'}
    matches:
      - 'config := &tls.Config{InsecureSkipVerify: true}'
      - func f() { config.InsecureSkipVerify = true }
    passes:
      - 'config := &tls.Config{InsecureSkipVerify: options.Insecure}'

  - id: go-weak-hash
    kind: weak-hash
    find: '\b(?:md5|sha1)\.'
    checks:
      - {call: '(?:md5|sha1)\.(?:New|Sum)', not_near: '{{plain_hashing}}'}
      - {call: '(?:md5|sha1)\.Sum', has: '{{credential}}'}
    matches: ['sum := md5.Sum([]byte(password))']
    passes: ['sum := sha256.Sum256(data)', 'mac := hmac.New(sha1.New, key)']

  - id: go-weak-cipher
    kind: weak-cipher
    find: '\b(?:des|rc4|blowfish)\.'
    checks: [{call: '(?:des|rc4|blowfish)\.New\w*Cipher'}]
    matches: ['block, err := des.NewCipher(key)']
    passes: ['block, err := aes.NewCipher(key)']

  - id: go-weak-random
    kind: weak-random
    fix: Use `crypto/rand`.
    find: '\brand\.|\.(?:Int|Uint)\w*\('
    checks:
      # `crypto/rand` has `Int` too, with arguments.
      - {call: 'rand\.(?:New\(\)\.)?(?:Int(?:[nN]|31n?|63n?|32N?|64N?)?|Uint(?:32|64)|Float64)', lacks: '\.Int\([^)]'}
    matches: ['token := strconv.Itoa(rand.Intn(999999))']
    passes: ['delay := rand.Intn(100)', 'token := rand.Text()']

  - id: strict-shell
    kind: strict-shell
    find: '\bCommand(?:Context)?\('
    checks: [{call: 'exec\.Command(?:Context)?', args: {all: '(?:^|[/\x1f])(?:ba|da|z)?sh{{next}}-[a-z]*c'}}]
    matches: ['exec.Command("sh", "-c", "make")']
    passes: ['exec.Command("make")']
