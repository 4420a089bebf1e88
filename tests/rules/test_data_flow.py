"""Sources, the ways a value moves inside one function, and sinks, in each language.

A row is `KIND: code`, where the kind is that of the one finding expected, or `quiet`.
"""

import pytest

from tests.rules.test_rule_examples import found

KINDS = {
    "path": "path-traversal",
    "sql": "sql-injection",
    "shell": "command-injection",
    "random": "weak-random",
    "xss": "xss",
    "ssrf": "ssrf",
    "eval": "eval",
    "load": "unsafe-deserialization",
    "format": "format-string",
}

SERVLET = r"""
path: String n = in.getCookies()[0].getValue(); new FileInputStream(ROOT + n);
path: for (Cookie c : in.getCookies()) { new FileReader(ROOT + c.getValue()); }
path: String n = in.getHeaders("a").nextElement(); Files.delete(root.resolve(n));
path: String[] all = in.getParameterMap().get("a"); new RandomAccessFile(all[0], "r");
path: String n = URLDecoder.decode(in.getHeader("a"), "UTF-8"); new java.io.File(ROOT, n);
path: String n = new String(Base64.getDecoder().decode(in.getParameter("a").getBytes())); new File(n);
path: String n = in.getReader().readLine(); Files.copy(stream, root.resolve(n));
path: String n; switch (kind) { case 1: n = in.getParameter("a"); break; default: n = "a"; } new File(n);
path: String n = switch (kind) { case 1 -> in.getParameter("a"); default -> "a"; }; new File(n);
path: Map<String, String> m = new HashMap<>(); m.put("a", in.getParameter("a")); new File(m.get("a"));
path: Arrays.asList(in.getParameterValues("a")).forEach(n -> new File(ROOT, n).delete());
path: new File(Optional.ofNullable(in.getParameter("a")).orElse("index"));
quiet: Map<String, String> m = new HashMap<>(); m.put("a", in.getParameter("a")); new File(m.get("b"));
quiet: String n = in.getParameter("a"); n = "index"; new File(n);
quiet: new File(ROOT + Integer.valueOf(in.getParameter("a")));
quiet: new File(NAMES.get(in.getParameter("a")));
quiet: new File(ROOT + in.getParameter("a").hashCode());
quiet: new File((String) in.getSession().getAttribute("folder"));
xss: out.getWriter().printf("<b>%s</b>", in.getParameter("a"));
xss: PrintWriter w = out.getWriter(); w.format(Locale.US, "%s", new Object[] {in.getHeader("a")});
xss: out.getWriter().append("<b>").append(in.getQueryString());
xss: out.getOutputStream().write(in.getParameter("a").getBytes());
xss: var b = new StringBuilder(); b.append("<b>").append(in.getParameter("a")); out.getWriter().print(b);
quiet: out.getWriter().printf("<b>%s</b>", HtmlUtils.htmlEscape(in.getParameter("a")));
quiet: out.setContentType("text/plain"); out.getWriter().print(in.getParameter("a"));
quiet: System.out.printf("%s", in.getParameter("a"));
sql: db.prepareCall("{call " + in.getParameter("a") + "}");
sql: jdbcTemplate.queryForList(in.getParameter("a"));
sql: Statement s = db.createStatement(); s.execute(in.getHeader("a"));
sql: db.prepareStatement("SELECT * FROM t WHERE a = '" + escapeHtml4(in.getParameter("a")) + "'");
quiet: jdbcTemplate.queryForList("SELECT * FROM t WHERE a = ?", in.getParameter("a"));
shell: var c = new ArrayList<String>(); c.add("sh"); c.add("-c"); c.add("ls " + a); new ProcessBuilder(c);
shell: new ProcessBuilder(unix ? "sh" : "cmd", unix ? "-c" : "/c", "echo " + a);
shell: new ProcessBuilder(in.getParameter("a").split(" "));
quiet: var c = new ArrayList<String>(); c.add("ls"); c.add(in.getParameter("a")); new ProcessBuilder(c);
ssrf: HttpRequest.newBuilder(URI.create(in.getParameter("a")));
ssrf: new Request.Builder().url(URLDecoder.decode(in.getParameter("a"), "UTF-8"));
quiet: new URL(("https://api.invalid/" + in.getParameter("a")).intern()).openStream();
random: Random r = new Random(); int n = r.nextInt(9999); String otpCode = String.valueOf(n);
random: user.setResetToken(RandomStringUtils.randomAlphanumeric(20));
quiet: Random r = new SecureRandom(); int otp = r.nextInt(9999);
quiet: int delay = new Random().nextInt(9); String token = refresh(delay);
path: Part p = in.getPart("a"); p.write(ROOT + p.getSubmittedFileName());
path: new File(Arrays.stream(in.getCookies()).findFirst().get().getValue());
random: byte[] salt = new byte[9]; new Random().nextBytes(salt);
random: new Cookie("session_id", "a" + new Random().nextLong());
"""
JAVA = r"""
path: class A { @GetMapping("/a") void f(String name) { new File(ROOT, name); } }
path: class A { void f(@CookieValue("a") String name) { new File(ROOT, name); } }
path: class A { void f(@RequestBody Job job) { new File(ROOT, job.getTarget()); } }
quiet: class A { void f(@RequestParam String id, String name) { new File(ROOT, name); } }
quiet: class A { @GetMapping("/a") void f(Principal user) { new File(ROOT, user.toString()); } }
xss: class A { @GetMapping("/a") String f(String name) { return "<h1>" + name; } }
load: class A { void f(@RequestBody String text) { new XStream().fromXML(text); } }
random: class A { Random r = new Random(); int generateOtp() { return r.nextInt(9999); } }
random: import static java.lang.Math.random;\nclass A { double salt = random(); }
"""
PYTHON = r"""
random: from random import randint\ndef code():\n    otp_number = randint(100, 999)
random: from random import randrange as pick\nuser.pin = pick(9999)
random: import random as rnd\nreset_code = rnd.randint(0, 9)
random: import random\ndef generate_otp():\n    return str(random.randint(0, 9))
random: def token():\n    out = ""\n    for _ in range(9):\n        out += random.choice(A)\n    return out
random: from random import choices\nsession["csrf"] = "".join(choices(A, k=9))
random: n = random.getrandbits(64)\nUser(api_key=hex(n))
quiet: from secrets import choice\ntoken = "".join(choice(A) for _ in range(9))
quiet: r = random.SystemRandom()\notp = r.randint(0, 9)
quiet: def refresh_token():\n    sleep(random.random())\n    return fetch()
quiet: token_count = random.randint(0, 9)
path: open(ROOT + request.args.getlist("a")[0])
path: open(ROOT + request.META["HTTP_X_NAME"])
path: open(json.loads(request.body)["name"])
path: codecs.open(unquote_plus(request.cookies.get("a")).removeprefix("x"))
path: for name in sorted(request.form):\n    os.remove(name)
path: def download(request, filename):\n    return FileResponse(open(ROOT + filename))
path: job = {}\njob["a"] = request.args["a"]\nopen(job["a"])
quiet: job = load()\njob.title = request.args["a"]\nopen(job.log_path())
quiet: open(ROOT / Path(request.args["a"]).name)
quiet: a = request.args["a"]\nif a.isalnum():\n    open(a)
quiet: a = request.args["a"]\nif a not in ("b", "c"):\n    abort(404)\nopen(a)
path: a = request.args["a"]\nif a not in cache:\n    open(a)
quiet: send_file(BytesIO(request.data))
quiet: open(request.META["TMPDIR"])
quiet: @app.get("/a")\ndef f(request: Request):\n    open(request.app.state.log)
xss: from flask import Flask\n@app.route("/<name>")\ndef f(name):\n    return "Hello " + name
xss: from flask import Flask\n@app.route("/")\ndef f():\n    p = f"Hi {request.args['a']}"\n    return p\n
xss: from flask import make_response\nmake_response("Hello %s" % request.args["a"])
xss: import tornado\nself.write("Hello " + self.get_argument("a"))
xss: HttpResponse(request.GET["a"], content_type="text/html")
quiet: HttpResponse(request.GET["a"], content_type="text/plain")
quiet: from flask import Flask\n@app.route("/<n>")\ndef f(n):\n    d = {"a": "b" + n}\n    return d\n
quiet: from flask import Flask\n@app.route("/<name>")\ndef f(name):\n    return "Hi " + html.escape(name)
quiet: from fastapi import FastAPI\n@app.get("/{name}")\ndef f(name: str):\n    return "Hello " + name
sql: db.execute("SELECT a FROM t WHERE id = " + conn.escape_string(a))
sql: db.execute(f"SELECT a FROM t WHERE a = '{html.escape(a)}'")
sql: a = ""\nif b:\n    a = request.args["a"]\nq = "SELECT a FROM t WHERE id = " + a
sql: q = "SELECT a FROM t WHERE id IN (%s)" % ",".join(request.args.getlist("a"))
quiet: db.execute("SELECT a FROM t WHERE a = '" + conn.escape_string(a) + "'")
shell: os.system("ls " + html.escape(a))
shell: subprocess.run(request.args["a"].split())
quiet: subprocess.run(["ls", request.args["a"]])
random: from random import *\notp = randint(1, 9)
random: code = random.randint(100000, 999999)
quiet: code = random.randint(400, 599)
ssrf: from requests import get\nget(request.args["a"])
"""
PHP = r"""
sql: $a = mysqli_real_escape_string($db, $_POST["a"]); mysqli_query($db, "SELECT a FROM t WHERE id = $a");
sql: $q = "SELECT a FROM t ORDER BY " . $db->real_escape_string($a);
sql: $q = sprintf("DELETE FROM t WHERE b = 'x' AND id = %s", esc_sql($a));
sql: $q = "SELECT a FROM t WHERE id IN (" . implode(",", $_POST["a"]) . ")";
sql: $wpdb->get_results($_GET["a"]);
sql: DB::select(request("a"));
quiet: $a = mysqli_real_escape_string($db, $_POST["a"]); mysqli_query($db, "SELECT a FROM t WHERE a = '$a'");
quiet: $a = addslashes($_POST["a"]); $db->query("SELECT a FROM t WHERE a LIKE \"%$a%\"");
quiet: $db->query("SELECT a FROM t WHERE id = " . $db->quote($_GET["a"]));
quiet: $db->query("SELECT a FROM t WHERE id = " . (int) addslashes($_GET["a"]));
quiet: $wpdb->get_results($wpdb->prepare("SELECT a FROM t WHERE a = %s", $_GET["a"]));
xss: foreach ($_GET as $key => $value) { echo $key; }
xss: echo str_replace("<script>", "", @$_GET["a"]);
xss: exit($_GET["a"] ?: "none");
xss: echo addslashes($_COOKIE["a"]);
xss: $html .= "<pre>" . $_GET["a"] . "</pre>";
xss: $body = json_decode(file_get_contents("php://input")); echo $body->name;
xss: switch ($k) { case 1: $a = $_GET["a"]; break; default: $a = ""; } echo $a;
quiet: echo strtoupper(htmlspecialchars($_GET["a"]));
quiet: $a = $_GET["a"]; if (ctype_xdigit($a)) { readfile("keys/$a"); }
quiet: $a = $_GET["a"]; if (!preg_match('/^\w+$/', $a)) { die(); } echo $a;
xss: $a = $_GET["a"]; if (preg_match('/script/', $a)) { die(); } echo $a;
xss: $a = $_GET["a"]; $b = $_GET["b"]; if (is_numeric($b)) { echo $a; }
xss: $a = $_GET["a"]; if (is_numeric($a)) { $a = $_GET["b"]; echo $a; }
quiet: echo count($_GET["a"]);
shell: system("ls " . mysqli_real_escape_string($db, $a));
path: [$a, $b] = explode(":", $_GET["a"]); unlink($b);
path: function f(Request $r) { return response()->download(storage_path($r->input("a"))); }
quiet: copy($_FILES["a"]["tmp_name"], $target);
random: function generateOtp() { return mt_rand(1000, 9999); }
random: $_SESSION["csrf_token"] = md5(rand());
quiet: $otp = random_int(1000, 9999);
xss: echo preg_replace("/script/", "", filter_input(INPUT_GET, "a"));
quiet: echo preg_replace("/[^a-z]/", "", $_GET["a"]);
quiet: echo filter_input(INPUT_GET, "a", FILTER_VALIDATE_INT);
eval: call_user_func($_GET["a"]);
ssrf: curl_setopt_array($curl, [CURLOPT_URL => $_GET["a"]]);
"""
JAVASCRIPT = r"""
path: fs.readFileSync(root + req.get("x-name"));
path: req.body.names.forEach((name) => fs.unlinkSync(name));
path: const { query: { name } } = req; fs.mkdirSync(name);
path: const { name = "a" } = req.query; fs.renameSync(old, name);
path: fs.readFileSync(JSON.parse(req.cookies.a).name.normalize());
path: app.get("/", ({ params }, res) => res.sendFile(params.name));
path: function f(r: Request) { fs.readFileSync(r.query.name as string); }
path: req.files.a.mv(root + req.files.a.name);
quiet: fs.unlinkSync(req.file.path);
quiet: fs.readFileSync(NAMES[req.query.name]);
xss: res.status(404).send(req.params.name + " was not found");
xss: const name = req.query.name; res.send(name);
xss: ctx.body = `<b>${ctx.query.name}</b>`;
xss: $("#a").append(new URLSearchParams(location.search).get("a"));
quiet: const out = { a: "b", name: req.query.name }; res.send(out);
sql: connection.execute(req.body.query);
shell: spawn(req.query.program, []);
ssrf: await page.goto(req.query.url);
ssrf: request.get(req.query.url);
random: const generateOTP = () => Math.floor(Math.random() * 9999);
random: function makeToken() { let s = ""; while (a) s += A[Math.floor(Math.random() * 9)]; return s; }
random: const token = Array.from({ length: 9 }, () => Math.random()).join("");
quiet: const refreshToken = async () => { await sleep(Math.random()); return get(); };
xss: res.type("html").send(["<b>", req.query.a].join(""));
quiet: const { id } = req.params; const all = req.body; res.send(all);
random: res.cookie("sessionId", Math.random().toString(36));
quiet: function idForToken() { return Math.random(); }
"""
GO = r"""
path: cookie, _ := in.Cookie("a"); os.ReadFile(root + cookie.Value)
path: var body Job; json.NewDecoder(in.Body).Decode(&body); os.Remove(body.URL)
path: var body Job; if err := g.ShouldBindJSON(&body); err != nil { return }; g.File(body.Name)
path: name, _ := url.QueryUnescape(in.Header["A"][0]); os.MkdirAll(name[1:], 0)
path: os.Open(strings.TrimPrefix(in.URL.Path, "/files/"))
quiet: id, _ := strconv.Atoi(in.FormValue("a")); os.Open(fmt.Sprint(id))
xss: out.Write([]byte("<b>" + in.FormValue("a")))
xss: io.WriteString(w, "<b>" + in.Referer())
quiet: out.Header().Set("Content-Type", "text/plain"); out.Write([]byte(in.FormValue("a")))
sql: db.Prepare(g.GetHeader("a"))
quiet: var body Job; g.BindJSON(&body); db.Where(&body).First(&job)
shell: exec.CommandContext(ctx, in.FormValue("a"))
ssrf: u, _ := url.Parse(in.FormValue("a")); http.Get(u.String())
random: n := rand.Intn(9999); otp := fmt.Sprintf("%04d", n)
quiet: otp, _ := rand.Int(rand.Reader, max)
"""
RUBY = r"""
path: params[:names].each { |name| File.delete(name) }
path: params[:names].each do |name|\n  File.delete(name)\nend
path: send_file Rails.root.join("files", params.require(:a).fetch(:name))
path: name = if a then params[:a] else "b" end\nFile.read(name)
path: File.binwrite("files/#{params[:a].downcase.chomp}", data)
path: render file: params[:a]
quiet: upload = params[:a].tempfile\nFile.read(upload)
quiet: File.read(cookies.signed[:a])
sql: q = "id > 0"\nq << params[:a]\nUser.find_by_sql(q)
sql: User.order(Arel.sql(params[:a]))
sql: q = []\nq << "SELECT a FROM t WHERE id = #{id}"\nq << "JOIN #{other}"
quiet: User.where(user_params)
quiet: User.order(params[:a])
shell: open(params[:a])
eval: user.send(params[:a])
random: def generate_token\n  rand(36**8).to_s(36)\nend
random: self.password = (0...8).map { LETTERS.sample }.join
quiet: token = tokens.sample
sql: User.where("id = #{Mysql2::Client.escape(params[:a])}")
quiet: db.execute("SELECT id FROM #{User.table_name}")
quiet: "<li>#{link_to(name, url)}</li>".html_safe
path: Rails.root.join(params[:a]).read
"""
CSHARP = r"""
path: [Authorize] [HttpPost("a")] public void F(Job job) { File.Delete(job.Name); }
path: public IActionResult F(string name) { return PhysicalFile(root + name?.Trim(), "a/b"); }
path: void F(IFormFile file) { File.Create(Path.Combine(root, file.FileName)); }
path: void F() { foreach (var c in Request.Cookies) { new StreamReader(root + c.Value); } }
path: void F() { Response.WriteFile(Server.MapPath(Request.Form["a"].First())); }
quiet: void F() { new StreamReader(Request.Body); }
quiet: [HttpGet] public void F([FromServices] Paths paths) { File.Delete(paths.Log); }
sql: void F() { command.CommandText = Request.Query["a"]; }
sql: void F() { connection.Query<User>(Request.Query["a"]); }
xss: [HttpGet] public object F(string a) { return Content("<b>" + a, "text/html"); }
shell: void F() { Process.Start(Request.Query["a"]); }
ssrf: [HttpGet] public void F(string a) { new HttpRequestMessage(HttpMethod.Get, a); }
random: int GenerateOtp() { var r = new Random(); return r.Next(9999); }
path: void F() { app.MapGet("/a", (string name) => File.ReadAllText(name)); }
"""
RUST = r"""
path: async fn f(Query(q): Query<Map>) { if let Some(name) = q.get("a") { fs::read(name); } }
path: async fn f(Query(q): Query<Map>) { match q.get("a") { Some(name) => fs::read(name), None => no() } }
path: async fn f(path: web::Path<String>) { NamedFile::open(path.into_inner()); }
path: async fn f(body: Json<Job>) { for name in body.names.iter() { fs::remove_file(name); } }
path: #[get("/<name>")]\nfn f(name: &str) { File::open(name); }
quiet: async fn f(body: Json<Job>, log: &str) { fs::read(log); }
sql: async fn f(body: Json<Job>) { sqlx::query(&body.query); }
shell: async fn f(body: Json<Job>) { Command::new(&body.program); }
"""
C = r"""
path: void f() { char p[99]; snprintf(p, 99, "files/%s", getenv("QUERY_STRING")); fopen(p, "r"); }
quiet: void f() { fopen(getenv("HOME"), "r"); }
sql: void f() { mysql_query(db, getenv("QUERY_STRING")); }
format: void f(char *text) { snprintf(line, 99, text); }
random: int make_nonce(void) { return rand(); }
"""

# The file's name, the rules' prefix, the code around each row, and the rows.
TABLES = [
    ("A.java", "java", "class A { void f(HttpServletRequest in, HttpServletResponse out) { @@ } }", SERVLET),
    ("A.java", "java", "@@", JAVA),
    ("a.py", "python", "@@", PYTHON),
    ("a.php", "php", "<?php @@", PHP),
    ("a.ts", "js", "@@", JAVASCRIPT),
    ("a.go", "go", "func f(out http.ResponseWriter, in *http.Request, g *gin.Context) { @@ }", GO),
    ("a.rb", "ruby", "@@", RUBY),
    ("A.cs", "csharp", "class A { @@ }", CSHARP),
    ("a.rs", "rust", "@@", RUST),
    ("a.c", "c", "@@", C),
]


@pytest.mark.parametrize(("path", "prefix", "frame", "rows"), TABLES, ids=[table[1] for table in TABLES])
def test_request_data_is_followed_from_source_to_sink(path, prefix, frame, rows):
    wrong = []
    for row in rows.strip().splitlines():
        kind, _, code = row.partition(": ")
        rules = found(path, frame.replace("@@", code.replace("\\n", "\n")) + "\n", False)
        if rules != ([] if kind == "quiet" else [f"{prefix}-{KINDS[kind]}"]):
            wrong.append(f"{row} -> {rules}")
    assert not wrong, "\n".join(wrong)
