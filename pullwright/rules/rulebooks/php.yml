# Rules for PHP. docs/rules.md describes the format.

parts:
  database: '(?:\$(?:this\.)?(?:db|dbh|pdo|conn|connection|mysqli|wpdb)|(?:PDO|mysqli|SQLite3)\(\))'
  shell: '(?i:system|exec|shell_exec|passthru|popen|proc_open)|backticks|Process\.fromShellCommandline'
  shell_words: '(?i:\b(?:system|exec|shell_exec|passthru|popen|proc_open|fromShellCommandline)\b)|`'

flow:
  inputs: |
    ^\$_(?:GET|POST|REQUEST|COOKIE)\b|^\$_FILES.*\[(?:name|full_path|type)\]|^\$_SERVER\[(?:HTTP_|REQUEST_URI|QUERY_STRING|PHP_SELF|PATH_INFO)
    |^(?:\$request|\$this\.(?:request|input)|request\(\)|Request|Input)\.(?:input|query|get|post|all|only|json|route|cookies?|headers?|request|get(?:Query\w*|ParsedBody|Content|Post|Param|Get|Var))\b
    |^request\(\w|^(?:getallheaders|apache_request_headers)\(|^file_get_contents\(php://input|^filter_input\(
  harmless_calls: 'FILTER_(?:VALIDATE_(?:INT|FLOAT|BOOL|IP)|SANITIZE)|^preg_replace\(\s*["''].\[\^'
  parameter_types: '\b(?P<request>\w*Request(?:Interface)?) \$'

rules:
  - id: php-eval
    kind: eval
    fix: Parse data with `json_decode`, or look the action up in an array.
    find: '(?i:\b(?:eval|create_function|assert|call_user_func\w*)\b)'
    checks:
      - {call: '(?i:eval|create_function)', args: {all: '{{value}}'}}
      - {call: 'assert|call_user_func(?:_array)?', value: '^{{input}}$'}
    matches: ['<?php eval($code);', 'eval("return $text;");']
    passes: ['<?php eval("return 1;");', '<?php $redis->eval($script);', '<?php # eval($code);', '<p>eval($code)</p><?php f();']

  - id: php-sql-injection
    kind: sql-injection
    find: '{{sql_words}}|(?:query|exec|prepare|get_(?:results|row|var|col)|DB::\w+)\(|[rR]aw\('
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '.*\.(?:query|exec)|mysql_query|DB\.(?:select|statement)', value: '{{sql_with_name}}', lacks: '\$wpdb->\w+\b[^(]|\b(?:CREATE|ALTER) TABLE\b'}
      - call: '.*\.\w+Raw|DB\.(?:raw|select|statement|unprepared|insert|update|delete)|mysql_query|pg_query|{{database}}\.(?:(?:multi_)?query|exec|prepare|get_(?:results|row|var|col))'
        value: '{{input}}'
      - {call: 'mysqli_(?:(?:multi_|real_)?query|prepare)|pg_query|sqlsrv_query', args: {1: '{{sql_to_run}}'}}
    matches:
      - '<?php $db->query("SELECT * FROM users WHERE id = $id");'
      - <?php $query = "SELECT * FROM users WHERE name = '" . $_GET['name'] . "'";
      - <?php $users->whereRaw("id = " . $request->input('id'));
    passes:
      - <?php $db->prepare("SELECT * FROM users WHERE id = ?");
      - <?php $db->query("SELECT * FROM users WHERE id = " . (int) $id);
      - <?php $db->query('SELECT * FROM users WHERE id = $1');

  - id: php-command-injection
    kind: command-injection
    fix: Wrap each value in `escapeshellarg`, or give `proc_open` an array.
    find: '{{shell_words}}'
    checks: [{call: '{{shell}}', value: '^[^\x1f]*{{value}}[^\x1f]*$'}]
    matches: ['<?php system("ping " . $host);', '<?php $out = `ls $folder`;']
    passes: ['<?php system("ping " . escapeshellarg($host));', '<?php $pdo->exec($statement);', '<?php proc_open(["ls", $folder], $spec, $pipes);']

  - id: php-unsafe-deserialization
    kind: unsafe-deserialization
    fix: Use `json_decode`, or pass `allowed_classes`.
    find: 'unserialize|PARSE_OBJECT'
    safe: '\bserialize\('
    checks:
      - {call: 'unserialize', value: '{{value}}', lacks: 'allowed_classes'}
      - {call: 'Yaml\.parse\w*', has: 'PARSE_OBJECT\b'}
    matches: ['<?php unserialize($_COOKIE["cart"]);', '<?php Yaml::parse($text, Yaml::PARSE_OBJECT);']
    passes: ['<?php unserialize($text, ["allowed_classes" => false]);']

  - id: php-xxe
    kind: xxe
    fix: Leave out `LIBXML_NOENT` and `LIBXML_DTDLOAD`.
    find: 'LIBXML_(?:NOENT|DTDLOAD)'
    checks: [{call: 'simplexml_load_\w+|SimpleXMLElement|.*\.(?:load|loadXML|open|XML)', has: 'LIBXML_(?:NOENT|DTDLOAD)', lacks: 'LIBXML_NO_XXE'}]
    matches: ['<?php $document->loadXML($text, LIBXML_NOENT);']
    passes: ['<?php $document->loadXML($text, LIBXML_NONET);']

  - id: php-xss
    kind: xss
    fix: Wrap the value in `htmlspecialchars`.
    find: '\b(?:echo|print|v?printf|print_r|die|exit|[rR]esponse)\b|\$_[GPRCS]|[\x22\x27]\s*<\w'
    once: true
    checks:
      - {call: 'echo|v?printf|die|exit', args: {all: '{{input}}'}, not_near: '{{not_html}}', file_lacks: '(?m:^)header\(.{{not_html}}'}
      - {call: 'print_r', value: '{{input}}', not_args: {1: ''}}
      - {call: 'response|Response', value: '<\w{{any}}{{input}}'}
      # Markup that is built here and printed elsewhere.
      - {text: '', value: '^\s*<\w{{any}}{{input}}'}
    matches: ['<p><?= $_GET["name"] ?></p>', '<?php echo "Hello " . $_GET["name"];', "<?php\n$name = $_POST['name'] ?? '';\nprint \"<b>$name</b>\";"]
    passes: ['<?php echo htmlspecialchars($_GET["name"]);', '<?php echo $title;']

  - id: php-path-traversal
    kind: path-traversal
    find: '\b(?:include|require|file_(?:get|put)_contents|fopen|readfile|unlink|move_uploaded_file|(?:file|copy|rename|scandir|opendir|rmdir|mkdir|highlight_file|show_source|download)\()'
    checks:
      - {call: 'include|file_(?:get|put)_contents|fopen|readfile|unlink|file|copy|rename|scandir|opendir|rmdir|mkdir|highlight_file|show_source|response\(\)\.(?:download|file)', value: '{{input}}', not_args: {0: '^https?://'}, not_near: '{{path_check}}|in_array'}
      - {call: 'move_uploaded_file|copy|rename', args: {1: '{{input}}'}, not_near: '{{path_check}}'}
    matches: ['<?php include "pages/" . $_GET["page"];', '<?php readfile($_GET["name"]);']
    passes: ['<?php require __DIR__ . "/a.php";', '<?php readfile("files/" . basename($_GET["name"]));']

  - id: php-ssrf
    kind: ssrf
    find: 'curl_init|CURLOPT_URL|Http::|file_get_contents|client->'
    checks:
      - {call: 'curl_init|(?:Http|\$client|Client\(\))\.(?:get|post)', value: '{{host_from_input}}', not_near: '{{host_check}}'}
      - {call: 'curl_setopt', has: 'CURLOPT_URL', args: {2: '{{host_from_input}}'}, not_near: '{{host_check}}'}
      - {setting: '.*\(CURLOPT_URL', value: '{{host_from_input}}', not_near: '{{host_check}}'}
      - {call: 'file_get_contents', value: '^https?://{{input}}', not_near: '{{host_check}}'}
    matches: ['<?php curl_setopt($curl, CURLOPT_URL, $_GET["url"]);']
    passes: ['<?php curl_init("https://api.invalid/" . $_GET["id"]);']

  - id: php-open-redirect
    kind: open-redirect
    find: '(?i:location:)|redirect\('
    checks:
      - {call: 'header', value: '^(?i:location): *{{input}}', not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
      - {call: '(?:wp_)?redirect', value: '{{host_from_input}}', not_near: '{{redirect_check}}', lacks: '{{own_url}}'}
    matches:
      - '<?php header("Location: " . $_GET["next"]);'
    passes:
      - '<?php header("Location: /users/" . $_GET["id"]);'

  - id: php-jwt-unverified
    kind: jwt-unverified
    fix: Verify the token with its key and a fixed algorithm.
    find: 'forUnsecuredSigner|JWT::decode'
    checks:
      - {call: '.*\.forUnsecuredSigner'}
      - {call: '{{owner}}JWT\.decode', has: '["'']none["'']|,\s*false\s*\)'}
    matches: ['<?php JWT::decode($token, null, false);']
    passes: ['<?php JWT::decode($token, new Key($key, "RS256"));']

  - id: php-tls-disabled
    kind: tls-disabled
    find: 'CURLOPT_SSL_VERIFY|verify|withoutVerifying'
    checks:
      - {call: 'curl_setopt', has: 'CURLOPT_SSL_VERIFY(?:PEER|HOST)', args: {2: '^(?:0|false)$'}, not_if: '{{opted_out}}'}
      - {setting: '.*\((?:CURLOPT_SSL_VERIFY(?:PEER|HOST)|verify_peer(?:_name)?)|.*(?i:client|http).*\(verify', value: '^(?:0|false)$', not_if: '{{opted_out}}'}
      - {call: '.*\.withoutVerifying', not_if: '{{opted_out}}'}
    matches: ['<?php curl_setopt($curl, CURLOPT_SSL_VERIFYPEER, false);', '<?php new Client(["verify" => false]);']
    passes: ['<?php curl_setopt($curl, CURLOPT_SSL_VERIFYPEER, true);']

  - id: php-weak-hash
    kind: weak-hash
    fix: Use `password_hash` for passwords, and SHA-256 for the rest.
    find: '\b(?:md5|sha1)\b'
    checks:
      - {call: 'md5|sha1', has: '{{credential}}|\$p(?:ass|wd)\b'}
      - {call: 'hash', value: '{{weak_hash}}', has: '{{credential}}'}
    matches: ['<?php $hash = sha1($pwd);', '<?php $stored = md5($password);']
    passes: ['<?php $key = md5($url);']

  - id: php-weak-cipher
    kind: weak-cipher
    find: 'openssl_encrypt|mcrypt_encrypt'
    checks: [{call: 'openssl_encrypt', args: {1: '{{weak_cipher}}'}}, {call: 'mcrypt_encrypt'}]
    matches: ['<?php openssl_encrypt($text, "aes-128-ecb", $key);']
    passes: ['<?php openssl_encrypt($text, "aes-256-gcm", $key);']

  - id: php-weak-random
    kind: weak-random
    fix: Use `random_bytes` or `random_int`.
    find: '\b(?:mt_rand|rand|uniqid|str_shuffle|lcg_value)\('
    checks:
      - {call: 'mt_rand|rand|uniqid|str_shuffle|lcg_value', lacks: 'random_(?:int|bytes)'}
      - {call: 'mt_rand|rand', stored_in: '{{code_name}}', has: '{{digits}}'}
    matches: ['<?php $token = md5(uniqid());']
    passes: ['<?php $token = bin2hex(random_bytes(16));']

  - id: strict-eval
    kind: strict-eval
    find: '(?i:\beval\b)'
    checks: [{call: '(?i:eval)'}]
    matches: ['<?php eval("return 1;");']
    passes: ['<?php $redis->eval("return 1");']

  - id: strict-shell
    kind: strict-shell
    find: '{{shell_words}}'
    checks: [{call: '{{shell}}', value: '^[^\x1f]*$'}]
    matches: ['<?php shell_exec("make");']
    passes: ['<?php $pdo->exec("VACUUM");']
