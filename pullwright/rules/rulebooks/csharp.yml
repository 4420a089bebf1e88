# Rules for C#. docs/rules.md describes the format.

parts:
  shell_name: '^(?i:(?:/[\w/]*/)?(?:(?:ba|z)?sh|cmd|powershell|pwsh)(?:\.exe)?)$'
  start_process: '{{owner}}(?:Process\.Start|ProcessStartInfo)'
  script: '{{owner}}CSharpScript\.(?:Evaluate|Run)Async'

flow:
  inputs: '(?:^|\.)(?:Request|request)(?:\.(?:Query|QueryString|Form|Params|Headers|Cookies|RouteValues|Body|Files|Path|RawUrl|UserAgent|ReadF\w+Async)\b|\[)'
  not_inputs: '\[FromServices|^(?:CancellationToken|HttpContext|ClaimsPrincipal)\b'
  parameter_types: '^(?P<Request>HttpRequest(?:Base)?) |^(?P<Response>HttpResponse(?:Base)?) '
  # A controller's public method is an action even without an attribute.
  handlers: |
    {{next}}(?:\[From(?:Query|Route|Body|Form|Header|Uri)\b|IFormFile\b)|[\[,]\s*(?:Http(?:Get|Post|Put|Patch|Delete)|Route)\b
    |\bpublic (?:async )?(?:Task<)?I?(?:Action|File|Content|Json)Result\b|\.Map(?:Get|Post|Put|Patch|Delete)\({{any}}{{next}}string\b

rules:
  - id: csharp-eval
    kind: eval
    fix: Parse the text as data, or pass it to a fixed script as a global.
    find: 'CSharpScript'
    checks: [{call: '{{script}}', value: '{{value}}'}]
    matches: ['await CSharpScript.EvaluateAsync(code);']
    passes: ['await CSharpScript.EvaluateAsync("1 + 1");']

  - id: csharp-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|(?:Sql|Query|Execute)\w*(?:<[\w.]+>)?\(|(?:Command|DataAdapter)\(|CommandText'
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}|(?:Sql|SqlQuery|Interpolated)(?:Async)?$'}
      - {call: '{{owner}}(?:(?:\w*(?i:sql\w*)|OleDb|Odbc|Oracle)(?:Command|DataAdapter)|\w+SqlRaw(?:Async)?|SqlQueryRaw)', value: '{{sql_to_run}}'}
      - {setting: '{{owner}}CommandText', value: '{{sql_to_run}}'}
      - {call: '.*(?i:conn|connection|db)(?:\(\))?\.(?:Query|Execute)(?:First|Single|Scalar|Reader)?(?:OrDefault)?(?:Async)?', value: '{{sql_to_run}}'}
    matches:
      - var command = new SqlCommand("SELECT * FROM users WHERE name = '" + name + "'", connection);
      - db.Users.FromSqlRaw($"SELECT * FROM users WHERE id = {id}");
      - var query = string.Format("DELETE FROM users WHERE id = {0}", id);
    passes:
      - var command = new SqlCommand("SELECT * FROM users WHERE id = @id", connection);
      - db.Users.FromSqlInterpolated($"SELECT * FROM users WHERE id = {id}");

  - id: csharp-command-injection
    kind: command-injection
    fix: Start the program itself, and add each argument to `ArgumentList`.
    find: 'Process\.Start|ProcessStartInfo|\bArguments\b'
    checks:
      - {call: '{{start_process}}', args: {0|FileName: '{{shell_name}}', 1|Arguments: '{{value}}'}}
      - {call: '{{start_process}}', args: {0|FileName: '{{program_from_input}}'}, lacks: 'Start\((?:new|\w*[iI]nfo\)|psi\))'}
      - {setting: '.*\.StartInfo\.FileName', value: '{{program_from_input}}'}
      - {setting: '.*\.Arguments', value: '^(?:/[cC]|-c)\s{{any}}{{value}}', near: '"(?:cmd|powershell|[\w/]*sh)(?:\.exe)?"'}
    matches:
      - Process.Start("cmd.exe", "/c dir " + folder);
      - var info = new ProcessStartInfo { FileName = "/bin/bash", Arguments = $"-c \"ls {folder}\"" };
    passes:
      - Process.Start("cmd.exe", "/c dir");
      - Process.Start("git", arguments);

  - id: csharp-unsafe-deserialization
    kind: unsafe-deserialization
    fix: Use `System.Text.Json`, or leave `TypeNameHandling` at `None`.
    find: '\.Deserialize\(|TypeNameHandling'
    checks:
      - {call: '{{owner}}(?:(?:Binary|Soap|Los|ObjectState)Formatter|NetDataContractSerializer)\(\)\.Deserialize'}
      - {setting: '{{owner}}TypeNameHandling', has: '\.(?:All|Auto|Objects|Arrays)\b', not_near: 'SerializationBinder'}
    matches:
      - "var formatter = new BinaryFormatter();\nvar value = formatter.Deserialize(stream);"
      - var settings = new JsonSerializerSettings { TypeNameHandling = TypeNameHandling.All };
    passes:
      - var value = JsonSerializer.Deserialize<User>(text);

  - id: csharp-xxe
    kind: xxe
    fix: Set `DtdProcessing.Prohibit`, and leave `XmlResolver` null.
    find: 'DtdProcessing|XmlResolver'
    checks:
      - {setting: '{{owner}}DtdProcessing', has: '\.Parse\b', not_near: 'XmlResolver\s*=\s*null'}
      - {setting: '{{owner}}XmlResolver', has: 'new XmlUrlResolver'}
    matches: ['settings.DtdProcessing = DtdProcessing.Parse;', 'document.XmlResolver = new XmlUrlResolver();']
    passes: ['settings.DtdProcessing = DtdProcessing.Prohibit;']

  - id: csharp-xss
    kind: xss
    fix: Let Razor encode the value, or use `HtmlEncoder`.
    find: 'Html\.Raw|HtmlString|MarkupString|\.Write(?:Async)?\(|\bContent\(|InnerHtml'
    checks:
      - {call: '{{owner}}(?:Html\.Raw|(?:Mvc)?HtmlString|MarkupString|Response\.Write(?:Async)?)', value: '{{input}}|<\w{{any}}{{value}}'}
      - {call: '{{owner}}Response\.Output\.Write', args: {all: '{{input}}'}}
      - {call: '{{owner}}Content', args: {0: '{{input}}', 1|contentType: '^text/html'}}
      - {setting: '.*\.InnerHtml', value: '{{input}}'}
    matches: ['Response.Write("<h1>" + Request.Query["name"]);']
    passes: ['Response.Write("<h1>" + HttpUtility.HtmlEncode(name));']

  - id: csharp-path-traversal
    kind: path-traversal
    find: '\bFile\.|File(?:Stream|Info)|PhysicalFile|Stream(?:Reader|Writer)|\bDirectory\.|\.(?:WriteFile|TransmitFile|SaveAs)\('
    checks:
      - {call: '{{owner}}(?:File\.(?:Read|Write|Open|Delete|Append|Create)\w*|FileStream|FileInfo|PhysicalFile|Directory\.(?:Delete|CreateDirectory|GetFiles|EnumerateFiles)|Response\.(?:Write|Transmit)File|SaveAs)', value: '{{input}}', not_near: '{{path_check}}'}
      - {call: '{{owner}}File\.(?:Copy|Move)', args: {0|1: '{{input}}'}, not_near: '{{path_check}}'}
      - {call: '{{owner}}Stream(?:Reader|Writer)', value: '(?s:.){{input}}', not_near: '{{path_check}}'}
    matches:
      - File.ReadAllText(Path.Combine(root, Request.Query["name"]));
      - class A { [HttpGet] public string Get(string name) { return File.ReadAllText(root + name); } }
    passes:
      - File.ReadAllText(Path.Combine(root, Path.GetFileName(Request.Query["name"])));

  - id: csharp-ssrf
    kind: ssrf
    find: '\.(?:(?:Get|Post)\w*Async|Download\w+)\(|WebRequest\.Create|HttpRequestMessage'
    checks:
      - {call: '.*(?i:client|http)(?:\(\))?\.(?:(?:Get|Post)\w*Async|Download\w+)|WebRequest\.Create', value: '{{host_from_input}}', not_near: '{{host_check}}'}
      - {call: '{{owner}}HttpRequestMessage', args: {1: '{{host_from_input}}'}, not_near: '{{host_check}}'}
    matches: ['class A { async Task Get([FromQuery] string url) { await client.GetStringAsync(url); } }']
    passes: ['await client.GetStringAsync(url);']

  - id: csharp-open-redirect
    kind: open-redirect
    find: '\bRedirect(?:Permanent)?\('
    checks:
      - {call: '(?:(?:.*\.)?Response\.)?Redirect(?:Permanent)?', value: '{{host_from_input}}', not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
    matches:
      - 'Response.Redirect(Request.QueryString["next"]);'
    passes:
      - 'Response.Redirect("/users/" + Request.QueryString["id"]);'
      - "var next = Request.Query[\"next\"];\nif (Url.IsLocalUrl(next)) { Response.Redirect(next); }"

  - id: csharp-jwt-unverified
    kind: jwt-unverified
    fix: Leave `RequireSignedTokens` on, and do not replace the `SignatureValidator`.
    find: 'RequireSignedTokens|SignatureValidator'
    checks:
      - {setting: '{{owner}}RequireSignedTokens', value: '{{turned_off}}'}
      - {setting: '{{owner}}SignatureValidator', has: '=>\s*new (?:JwtSecurityToken|JsonWebToken)\('}
    matches: ['var checks = new TokenValidationParameters { RequireSignedTokens = false };']
    passes: ['var checks = new TokenValidationParameters { RequireSignedTokens = true };']

  - id: csharp-tls-disabled
    kind: tls-disabled
    find: 'Certificate\w*ValidationCallback'
    checks:
      - {setting: '.*Certificate\w*ValidationCallback', has: '=>\s*true\b|\{\s*return true;|DangerousAcceptAny', not_if: '{{opted_out}}'}
    matches: ['handler.ServerCertificateCustomValidationCallback = (a, b, c, d) => true;']
    passes: ['handler.ServerCertificateCustomValidationCallback = Check;']

  - id: csharp-weak-hash
    kind: weak-hash
    find: '\b(?:MD5|SHA1)'
    checks: [{call: '{{owner}}(?:MD5|SHA1)(?:\.Create|\.HashData|CryptoServiceProvider|Managed)', not_near: '{{plain_hashing}}'}]
    matches: ['var hash = MD5.Create();']
    passes: ['var hash = SHA256.Create();']

  - id: csharp-weak-cipher
    kind: weak-cipher
    find: 'DES|RC2|CipherMode'
    checks:
      - {call: '{{owner}}(?:DES|TripleDES|RC2)(?:\.Create|CryptoServiceProvider)'}
      - {setting: '{{owner}}Mode', has: 'CipherMode\.ECB'}
    matches: ['var cipher = DES.Create();', 'aes.Mode = CipherMode.ECB;']
    passes: ['var cipher = Aes.Create();']

  - id: csharp-weak-random
    kind: weak-random
    fix: Use `RandomNumberGenerator`.
    find: '\.Next\w*\('
    checks:
      - {call: '{{owner}}Random(?:\(\)|\.Shared)\.Next\w*'}
      - {call: '_?(?i:random|rnd|rand)\.Next\w*', file_has: '\bRandom\s+\w+\s*=\s*new\('}
    matches: ['var token = new Random().Next().ToString();']
    passes: ['var delay = new Random().Next();']

  - id: strict-eval
    kind: strict-eval
    find: 'CSharpScript'
    checks: [{call: '{{script}}'}]
    matches: ['await CSharpScript.RunAsync("1");']
    passes: ['await job.RunAsync("1");']

  - id: strict-shell
    kind: strict-shell
    find: 'Process\.Start|ProcessStartInfo'
    checks: [{call: '{{start_process}}', args: {0|FileName: '{{shell_name}}'}}]
    matches: ['Process.Start("bash", "-c make");']
    passes: ['Process.Start("make");']
