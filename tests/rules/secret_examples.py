"""For each secret rule, text that it must and must not match. The values are made up here, at run time."""

import base64
import random
import string

_random = random.Random(1)


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_random.choices(alphabet, k=length - 2)) + "7Q"


def key_lines(size=900):
    body = base64.b64encode(_random.randbytes(size)).decode()
    return [body[start : start + 64] for start in range(0, len(body), 64)]


def pem(lines, label="RSA PRIVATE KEY"):
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"])


def github_token():
    return "ghp_" + made_up(36)


def django_key():
    return "".join(_random.choices(string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)", k=50))


def _phrase(join, spell=str.lower):
    return join.join(map(spell, ["brisk", "otter", "lantern", "moss"]))


def _jwt():
    return f"eyJ{made_up(30)}.eyJ{made_up(120)}-_{made_up(100)}.{made_up(200)}_-{made_up(40)}"


def _hex(length):
    return "".join(_random.choices("0123456789abcdef", k=length))


def _provider_tokens():
    lengths = {"sk-ant-api03-": 95, "gsk_": 52, "xai-": 80, "pplx-": 48, "r8_": 37, "ABSK": 128, "ya29.": 90}
    lengths |= {
        "abc8Q~": 34,
        "hvs.": 90,
        "dp.st.dev.": 43,
        "dckr_pat_": 27,
        "sb_secret_": 31,
        "pscale_pw_": 43,
    }
    lengths |= {"ATATT3": 186, "lin_api_": 40, "ntn_" + "1" * 11: 35, "sntrys_eyJ": 150, "sq0atp-": 22}
    lengths |= {"glrt-": 20, "123456789:AA": 33, "xoxe.xoxp-1-": 160, made_up(14) + ".atlasv1.": 67}
    hexadecimal = {"dapi": 32, "rubygems_": 48, "sbp_": 40, "sntryu_": 64, "dop_v1_": 64}
    return [
        *(prefix + made_up(length) for prefix, length in lengths.items()),
        *(prefix + _hex(length) for prefix, length in hexadecimal.items()),
        f"glpat-{made_up(40)}.01.{_hex(9)}",
        f"lsv2_pt_{_hex(32)}_{_hex(10)}",
        f"PMAK-{_hex(24)}-{_hex(34)}",
        f"glsa_{made_up(32)}_{_hex(8)}",
        "NRAK-" + made_up(27, string.ascii_uppercase),
        "AGE-SECRET-KEY-1" + made_up(58, string.ascii_uppercase),
    ]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def manifest(body, kind="Secret"):
    return f"apiVersion: v1\nkind: {kind}\nmetadata:\n  name: shop\n{body}"


def _each(*templates, length=14):
    return [(template, made_up(length)) for template in templates]


def _token_for(role):
    claims = encoded(f'{{"iss":"supabase","ref":"{made_up(20)}","role":"{role}"}}')
    return f"eyJ{made_up(30)}.{claims.rstrip('=').replace('+', '-').replace('/', '_')}.{made_up(43)}"


def _key(template, join="\n", label="RSA PRIVATE KEY"):
    lines = key_lines(700)
    return template, pem(lines, label).replace("\n", join)


# (text with {} for the secret, the secret)
MATCHES = {
    "github-token": [
        ("token: {}", github_token()),
        ("the token is {}.", "ghs_" + made_up(36)),
        ("https://x-access-token:{}@host.invalid/a.git", f"ghs_12345_{_jwt()}"),
        ('"line\\n{}"', f"github_pat_{made_up(22)}_{made_up(59)}"),
    ],
    "aws-key": [
        ("id = '{}'", "AKIA" + made_up(16, string.ascii_uppercase)),
        ("aws_secret_access_key = {}", made_up(40)),
    ],
    "service-token": [
        ('client = Client("{}")', "sk-proj-" + made_up(80)),
        ("key {}", "sk_live_" + made_up(24)),
        ("slack {}", f"xoxb-{made_up(12, '123')}-{made_up(24)}"),
        ("?key={}&q=1", "AIza" + made_up(35)),
        ("//host.invalid/:_authToken={}", "npm_" + made_up(36)),
        ("DefaultEndpointsProtocol=https;AccountKey={};", made_up(86) + "=="),
        ("https://discord.com/api/webhooks/1/{}", made_up(68)),
        ("https://hooks.slack.com/services/{}", f"T{made_up(8, 'A1')}/B{made_up(8, 'A1')}/{made_up(24)}"),
        *(("use {} here", token) for token in _provider_tokens()),
    ],
    "private-key": [
        _key("{}\n"),
        _key("key = '{}'", join="\\n", label="PRIVATE KEY"),
        _key("key = '{}'", join="\\n' +\r\n    '", label="OPENSSH PRIVATE KEY"),
        ("{}", pem(["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0A1B", "", *key_lines()])),
        ("{}\nprint(1)", pem(key_lines(960)).rpartition("\n")[0]),
        ("{}", pem(key_lines()).split("\n", 4)[4]),
    ],
    "json-web-token": [("cookie = '{}'", _jwt())],
    "url-credentials": [
        ("postgres://admin:{}@db.invalid/app", made_up(12)),
        ("redis://:{}@[::1]:6379", f"{made_up(6)}@{made_up(6)}"),
        *_each('sql.Open("mysql", "app:{}@tcp(db:3306)/shop")', "jdbc:oracle:thin:app/{}@db:1521:shop"),
    ],
    "hardcoded-password": [
        ('password = "{}"', "hunter" + "2"),
        ('DB_PASSWORD: str = "{}"', made_up(10) + "!"),
        ("connect({{'passwd': '{}'}})", made_up(10)),
        ('app.config["SECRET_KEY"] = "{}"', made_up(32, "0123abcdef")),
        ('os.getenv("DB_PASSWORD", "{}")', made_up(12)),
        ("config('SECRET_KEY', default='{}')", made_up(12)),
        ('os.environ.get("DB_PASSWORD") or "{}"', made_up(12)),
        ('process.env.JWT_SECRET || "{}"', made_up(12)),
        ('process.env["DB_PASS"] ?? "{}"', made_up(12)),
        ('"Server=db;User Id=sa;Password={};"', made_up(12)),
        ('"Uid=sa; Pwd={}"', made_up(12)),
        ('"Password={};Server=db"', made_up(12)),
        ('"host=db password={} dbname=x"', made_up(12)),
        ('pwd = "{}"', made_up(12)),
        ('password = "{}"', "$uper" + "S3cret9"),
        ('password = "{}"', f"{made_up(4)}$({made_up(4)}%({made_up(4)}***"),
        ('password = "{}"', f"{made_up(6)} {made_up(6)}"),
        ('password = "{}"', "Sunshine" + "!"),
        ('password = "{}"', "Gr\u00fc\u00dfe" + "2024"),
        ("const password = `{}`;", made_up(12)),
        ('get(url, auth=("admin", "{}"))', made_up(12)),
        ("HTTPBasicAuth(user, '{}')", _phrase("")),
        ('jwt.sign({{ id, role }}, "{}", options)', _phrase("-")),
        ('jwt.encode(claims, "{}")', made_up(12)),
        *_each(
            "define( 'DB_PASSWORD', '{}' );",
            '#define WIFI_PASSWORD "{}"',
            'source.setPassword("{}");',
            'const PASSWORD: &str = "{}";',
            'var password string = "{}"',
            'char password[] = "{}";',
            'string password = @"{}";',
            'DB_PASSWORD_PROD <- "{}"',
            "auth: {{ user: 'ci@shop.invalid', pass: '{}' }}",
            "new PDO('mysql:host=db;dbname=shop', $user, '{}');",
            'server.login(sender, "{}")',
        ),
    ],
    "hardcoded-passphrase": [
        ('DB_PASSWORD = "{}"', "super" + "secret"),
        ('password = "{}"', "sunshine"),
        ('connect(user="root", password="{}")', "dragon"),
        ("{{ user: 'root', password: '{}' }}", "letmein"),
        ('os.getenv("DB_PASSWORD", "{}")', "postgres"),
        ("login({{ password: '{}' }})", _phrase("-")),
        ('password = "{}"', _phrase(" ")),
        ('password = "{}"', _phrase("", str.title)),
        ("DB_PASSWORD={}", _phrase("", str.title)),
        ('process.env.JWT_SECRET || "{}"', "super" + "secret"),
    ],
    "hardcoded-key": [
        ('const apiKey = "{}";', made_up(32)),
        *_each("define('API_KEY', '{}');", "'https://host.invalid/v1?api_key={}&q=1'", length=24),
        ('os.getenv("API_KEY", "{}")', made_up(32)),
        ('headers = {{"Authorization": "Bearer {}"}}', made_up(32)),
    ],
    "secret-setting": [
        ("DB_PASSWORD={}\r\nDEBUG=1", made_up(12)),
        ("  password: {} # staging", made_up(12)),
        ("export API_TOKEN={}", made_up(24)),
        ("pullSecret: {}", made_up(24)),
        *_each("DB_PASSWORD ?= {}", "smtp:\n  user: ci\n  pass: {}"),
        ("password = {}", "Tr0ub" + "4dor3"),
        ("[db]\nuser = app\npassword = {}\nport = 1", "hunter" + "2"),
        ("password: {}", f"{made_up(4)}[{made_up(4)}]{made_up(4)}"),
        ("password: {}", f"{made_up(6)}({made_up(6)}"),
        ("DB_PASSWORD={}", "$uper" + "S3cret9"),
        ("use {} here", "django-insecure-" + _hex(50)),
    ],
    "config-credential": [
        *_each(
            "<server>\n  <username>ci</username>\n  <password>{}</password>\n</server>",
            "<name>db.password</name>\n<description>For the store</description>\n<value>{}</value>",
            '<Connector port="8443" keystorePass="{}"/>',
            "- name: REDIS_AUTH\n  value: {}",
            "NEO4J_AUTH: neo4j/{}",
            '{{"parameters": {{"adminPassword": {{"value": "{}"}}}}}}',
            "DbPassword:\n  Type: String\n  Default: {}",
            'variable "db_password" {{\n  type = string\n  default = "{}"\n}}',
            'credentials += Credentials("Nexus", "nexus.internal", "ci", "{}")',
            "<gpg.passphrase>\r\n  {}\r\n</gpg.passphrase>",
            '<wsse:Password Type="text"><![CDATA[{}]]></wsse:Password>',
            '<add key="ClearTextPassword" value="{}" />',
            "<add value='{}' key='Smtp:Password'/>",
            '<property name="password"\n  type="string" value="{}"/>',
            '<property name="password">\n  <value>{}</value>\n</property>',
            '<property name="hibernate.connection.password">{}</property>',
            "<name>fs.db.password</name>\n<value>{}</value>",
            "<key>Password</key>\n<string>{}</string>",
            "<key>API_KEY</key>\n<string>{}</string>",
            "<ClientSecret>{}</ClientSecret>",
            '<string name="api_token" translatable="false">{}</string>',
            '<add key="Stripe.ApiKey" value="{}"/>',
            '<meta-data android:name="io.shop.API_KEY" android:value="{}"/>',
            '<apikeys>\n  <add key="https://feed.invalid/v3" value="{}"/>',
            '<machineKey validationKey="{}"/>',
            "env:\n  - name: DB_PASSWORD\n    value: {}\n  - name: DB_HOST\n    value: db1.internal",
            "env:\r\n- value: '{}' # staging\r\n  name: API_TOKEN\r\n- name: MODE\r\n  value: v2beta1x9",
            "- name: DB_PASS\n  # rotated\n  type: PLAINTEXT\n  value: >-\n    {}\n",
            "env: [{{name: DB_PASSWORD, value: {}}}, {{name: A, value: b2c3d4e5f6}}]",
            '{{"environment":[{{"value":"{}","name":"JWT_SECRET"}},{{"name":"A","value":"b2c3d4e5f6"}}]}}',
            '{{\n  "ParameterKey": "DBPassword",\n  "ParameterValue": "{}"\n}}',
            'env {{\n  name  = "DB_PASSWORD"\n  value = "{}"\n}}',
            "k8s/pod.yaml:7:  - name: DB_PASSWORD\nk8s/pod.yaml-8-    value: {}",
            "     7\t  - name: DB_PASSWORD\n     8\t    value: {}",
            "db:\n  password: |\n    {}\n  port: 5432",
            "//registry.invalid/:_authToken={}",
            "_auth = {}",
            '"//registry.invalid/:_authToken" "{}"',
            "npm config set //registry.invalid/:_authToken {}",
            "npmScopes:\n  shop:\n    npmAuthToken: {}",
            '{{"auths": {{"registry.invalid": {{"auth": "{}"}}}}}}',
            'BUNDLE_GEMS__SHOP__INVALID: "deploy:{}"',
            '[pypi-token]\nshop = "{}"',
            '[registries.shop]\ntoken = "Bearer {}"',
            '{{"github-oauth": {{"github.com": "{}"}}}}',
            "machine host.invalid login ci password {}",
            "credentials {{\n  username 'ci'\n  password '{}'\n}}",
            'storePassword "{}"',
            '<server host="db1" pass="{}"/>',
            "- name: DB_PASSWORD_PROD\n  value: {}",
            "- name: PAYMENTS_KEY\n  value: {}",
            "POSTGRES_PASSWORD: ${{POSTGRES_PASSWORD:-{}}}",
            "spring.datasource.password=${{DB_PASSWORD:{}}}",
            "port 6379\nrequirepass {}",
            "fastcgi_param DB_PASSWORD {};",
            '"Jwt": {{"Issuer": "shop", "Key": "{}"}}',
        ),
        ("<password>{}</password>", "sunshine"),
        ("<password>{}</password>", f"{made_up(5)}&amp;!{made_up(5)}"),
        ("- name: MYSQL_ROOT_PASSWORD\n  value: {}", "super" + "secret"),
        ('npmAuthIdent: "{}"', f"ci:{made_up(12)}"),
        ("index-url = https://{}@pypi.invalid/simple", made_up(24)),
    ],
    "command-password": [
        *_each(
            "deploy --password {} --force",
            'curl -H "Authorization: Bearer {}" localhost',
            "helm install db --set auth.rootPassword={},replicas=1",
            "terraform apply -var 'db_password={}'",
            "aws configure set aws_secret_access_key {}",
            "%env API_TOKEN {}",
            "htpasswd -b users ann {}",
            "htpasswd -Bbn ann {}",
            "rabbitmqctl add_user ann {}",
            "security unlock-keychain -p {} build.keychain",
            "ALTER USER ann WITH PASSWORD '{}';",
            "CREATE USER ann IDENTIFIED BY '{}';",
            "deploy --db-password={} --force",
            "keytool -list -storepass '{}'",
            'run(["deploy", "--password", "{}"])',
            "deploy \\\n  --token {} \\\n  --force",
            "mysql -u root -p{} shop",
            "mysqldump -h db \\\n  -p'{}' shop",
            "docker login -u ci -p {} registry.invalid",
            '["docker", "login", "-p", "{}"]',
            "az login --service-principal -u ci -p {}",
            "sshpass -p {} ssh host",
            "redis-cli -h cache -a {} ping",
            "sqlcmd -S db -U sa -P '{}'",
            "ldapsearch -x -w {} -b dc=shop",
            "twine upload -u ci -p {} dist/*",
            "dotnet nuget push a.nupkg -k {}",
            "curl -sS -u admin:{} https://host.invalid",
            'curl https://host.invalid --user "admin:{}"',
            "openssl pkcs12 -export -passout pass:{}",
            "poetry config http-basic.shop ci {}",
            "bundle config set --global gems.shop.invalid ci:{}",
            "cargo login {}",
            "ENV DB_PASSWORD {}",
            "echo {} | docker login -u ci --password-stdin",
            'echo "{}" | sudo -S true',
            "PGPASSWORD={} psql -h db",
            "docker run -e MYSQL_ROOT_PASSWORD={} mysql",
            'environment:\n  - "DB_PASSWORD={}"',
            "kubectl create secret generic db --from-literal=password={} -n shop",
            "args:\n  - --password\n  - {}\n",
            "echo 'root:{}' | chpasswd",
            'curl -H "X-Api-Key: {}" https://host.invalid',
            "mvn -Ddb.password={} verify",
        ),
        ("mysql -p{} shop", "sunshine"),
        ("sshpass -p '{}' ssh host", f"{made_up(5)}!&;{made_up(5)}"),
    ],
    "kubernetes-secret": [
        (manifest("data:\n  anything: {}\n  username: YWRtaW4="), encoded(made_up(12))),
        (manifest("data:\n  DATABASE_URL: {}"), encoded(f"postgres://app:{made_up(12)}@db.example.com/shop")),
        (manifest("data:\n  keystore: {}"), key_lines()[0]),
        (manifest("data:\n  seed: |\n    {}"), key_lines()[0]),
        (manifest("data: {{seed: {}}}"), encoded(made_up(12))),
        ("data:\n  seed: '{}'\nkind: Secret", encoded("hunter" + "2")),
        (
            manifest("data:\n  seed: dmFsdWUtb25lMQ==\n---\n", "ConfigMap")
            + manifest("stringData:\n  a: {}"),
            made_up(9),
        ),
        (
            "items:\n- kind: Secret\n  data:\n    seed: {}\n- kind: ConfigMap\n  data:\n    a: b1c2d3",
            made_up(12),
        ),
        (manifest("stringData:\n  app.ini: |\n    [db]\n    mode = production\n    seed = {}"), made_up(12)),
        (manifest("stringData:\n  seed: |-\n    {}\n  host: db.internal"), made_up(12)),
        (manifest("stringData:\n  hook: {}"), f"https://hooks.invalid/in/{made_up(24)}"),
        (manifest("stringData:\n  password: {}"), _phrase(" ")),
        (manifest("{{{{- if .Values.on }}}}\ndata:\n  seed: {}\n{{{{- end }}}}"), encoded(made_up(12))),
        ('{{"data":{{"seed":"{}"}},"metadata":{{"name":"shop1"}},"kind":"Secret"}}', encoded(made_up(12))),
    ],
    "encoded-secret": [
        ("k8s/db.yaml:5:  DATABASE_URL: {}", encoded(f"postgres://app:{made_up(12)}@db/shop")),
        ("    client-key-data: {}", encoded(pem(key_lines()))),
        ("  seed: {}", encoded(made_up(16))),
    ],
    "browser-key": [
        ("Bugsnag.start({{ apiKey: '{}' }})", "3f9a0c71" * 4),
        ("""<script data-cf-beacon='{{"token": "{}"}}'>""", "3f9a0c71" * 4),
        ('{{ apiKey: "{}", authDomain: "shop.firebaseapp.com" }}', "AIza" + made_up(35)),
        ('<script src="https://maps.googleapis.com/maps/api/js?key={}">', "AIza" + made_up(35)),
        ('"api_key": [{{"current_key": "{}"}}]', "AIza" + made_up(35)),
        (
            '<meta-data android:name="com.google.android.geo.API_KEY" android:value="{}"/>',
            "AIza" + made_up(35),
        ),
        ("NEXT_PUBLIC_WEATHER_API_KEY={}", made_up(24)),
        ('const MIXPANEL_TOKEN = "{}";', "3f9a0c71" * 4),
        ("algolia: {{ appId: 'A1', apiKey: '{}', indexName: 'docs' }}", _hex(32)),
        ('ALGOLIA_SEARCH_API_KEY = "{}"', _hex(32)),
    ],
}
MATCHES["service-token"] += [('GEMINI_API_KEY = "{}"\nfirebase.initializeApp()', "AIza" + made_up(35))]
MATCHES["json-web-token"] += [('createClient(url, "{}")', _token_for("service_role"))]
MATCHES["hardcoded-key"] += [('ALGOLIA_ADMIN_API_KEY = "{}"\nindexName = "docs"', _hex(32))]

PASSES = {
    "github-token": ["ghp_" + "x" * 36, 'token.startswith("ghs_")', "ghs_[A-Za-z0-9._-]{36,}"],
    "aws-key": ["AKIA" + "IOSFODNN7" + "EXAMPLE", "aws_secret_access_key = settings.aws_secret_access_key"],
    "service-token": ["task-" + made_up(40), "sk-learn-compatible-estimators-and-their-parameters"],
    "private-key": [
        'if "-----BEGIN RSA PRIVATE KEY-----" in text:',
        'pem = "-----BEGIN PRIVATE KEY-----" + formatBase64IntoLines(key) + "-----END PRIVATE KEY-----"',
        pem(["send(keys)"]),
        pem(key_lines(), "CERTIFICATE"),
    ],
    "json-web-token": ["eyJ" + made_up(40)],
    "url-credentials": [
        "postgres://user:password@localhost/db",
        "postgres://${USER}:${PASSWORD}@db/app",
        'f"postgres://{user}:{password}@{host}"',
        "redis://[[username]:[password]]@localhost",
        "http://localhost:8080?from=a@b.invalid",
        "http://localhost:8080/@scope/name",
    ],
    "hardcoded-password": [
        'password = os.environ["DB_PASSWORD"]',
        'password = request.form.get("password")',
        'password = "changeme123"',
        'password = "{{ vault_password }}"',
        'PASSWORD = "auth.newPassword"',
        '"password": "Contraseña"',
        '"password": "Passwort*"',
        '"password": "Kennwort:"',
        '"password": "Password(optional)"',
        'password_field = "field_12"',
        'colours = {pass: "#00ff00", fail: "#ff0000"}',
        'labels.put("password", "Kennwort")',
        'if password == "":',
        'secret = "/run/secrets/db1"',
        '{"password": "Required!"}',
        'password: "min:8|max:20"',
        'password: "input[name=password]"',
        'confirmPassword: "#password2"',
        'password: "Must have 8 characters, such as A1"',
        'password = "$DB_PASSWORD_2"',
        'password = "$dbPassword2"',
        'password = "%(db_password)s"',
        'password = "db1-$(SUFFIX)"',
        'password = "ab1****"',
        "password = `${prefix}1234`",
        'os.getenv("DB_PASSWORD", "example-1234")',
        'fields = ("password", "address1")',
        'url = "?password="+first1+"&a"',
        'print("password: " + first1 + " ok")',
        'pwd = "/home/user1"',
        'auth=("user", "password")',
        'jwt.sign(claims, key, "HS256-alg")',
        'f"host={host} password={password} dbname=x"',
        '"Server=db;Password=%s;"',
        "user=name;password=other_name;",
    ],
    "hardcoded-passphrase": [
        'password: "unspecified"',
        'password: "Senha"',
        '"Username": "Gebruikersnaam",\n"Password": "Wachtwoord",',
        'PASSWORD = "Password"',
        'password = "hidden"',
        'if password == "quit":',
        'password = "newpassword"',
        'RESET_PASSWORD = "resetemail"',
        'password: "must not stay empty"',
        'password: "UserPasswordInputField"',
    ],
    "hardcoded-key": [
        'token = "punctuation.definition.h1"',
        'DeletedByAccountKey = "DeletedByAccountKey"',
        'api_key = "your-api-key-goes-here"',
        'headers = {"Authorization": f"Bearer {token}"}',
    ],
    "secret-setting": [
        "DB_PASSWORD=${DB_PASSWORD}",
        "existingSecret: shop-db-v2",
        "imagePullSecret: registry-2024",
        "    password: Base64Str",
        "    secret: Uint8Array",
        "    password=settings.db2_password",
        "    password=sha256_password",
        "    password=hash256(text)",
        "password: ${{ secrets.PASSWORD }}",
        "password = other_name",
        "password = user1Password",
        "password = p2pPassword",
        "password = oauth2ClientV2",
        "token = Base64URLToken",
        "password = sha256(text).hexdigest()",
        "password = first1+second2",
        "password = options?.db2!",
        "password = @password",
        "password = values[0]",
        "connect(password=password)",
        "connect(password=read_v2(",
        "if check(password=values[0]):",
        "    password: Optional[Base64Str]",
        "password: *db2-password",
        "DB_PASSWORD=$(read_v2)",
        "[db]\npassword = example123",
    ],
    "config-credential": [
        "<password>${env.DEPLOY_PASSWORD}</password>",
        f"password: |\n  -----BEGIN PGP MESSAGE-----\n\n  {made_up(64)}\n  -----END PGP MESSAGE-----",
        f"password: |\n  -----BEGIN AGE ENCRYPTED FILE-----\n  {made_up(64)}",
        f'DB_PASSWORD="encrypted:B{made_up(120)}"',
        '{"password": {"value": "Kennwort", "default": "Mot de passe"}}',
        '{"password": {"value": "\u30d1\u30b9\u30ef\u30fc\u30c9\u3092\u5165\u529b"}}',
        "form = {password: {value: initial1, default: form.pw2}}",
        "- name: PROXY_AUTH\n  value: oauth2-proxy",
        f"<password>{{{key_lines(32)[0]}}}</password>",
        f"<password>ENC({key_lines(32)[0]})</password>",
        f'<add key="Password" value="AQAAANCMnd8BFdERjHoAwE/Cl+s{made_up(80)}"/>',
        '<add key="Password" value="%FEED_PASSWORD%"/>',
        '<add key="Password" value="#{FeedPassword}#"/>',
        '<add key="Password" value="__FeedPassword__"/>',
        '<add key="RequirePassword" value="true"/>',
        '<string name="password">Contraseña</string>',
        '<data name="NewPassword"><value>Kennwort</value></data>',
        '<input type="password" name="password" value="<?= $old1 ?>">',
        '<assemblyIdentity name="A" publicKeyToken="31bf3856ad364e35"/>',
        "<password></password><host>db1.internal</host>",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef: {key: password}\n- value: b2c3d4e5f6",
        "- name: A\n  value: b2c3d4e5f6\n- name: DB_PASSWORD\n  value: $(OTHER)",
        "- name: DB_PASSWORD\n  value: {{ .Values.password | quote }}",
        "- name: TLS_SECRET\n  value: shop-tls-v2",
        "- name: DB_PASSWORD_FILE\n  value: /run/secrets/db1",
        "//registry.invalid/:_authToken=${NPM_TOKEN}",
        '{ name: "password", value: newPassword2 }',
        '{\n  name: "password",\n  value: state.password2,\n}',
        "<password>@Model.Password2</password>",
        "storePassword 'android'",
        "${DB_PASSWORD:-postgres} ${DB_PASSWORD:?set_it_1st} ${API_TOKEN:-$OTHER_TOKEN2} ${API_TOKEN:0:12}",
        "password System.getenv('P1')",
        f"password: ENC[AES256_GCM,data:{made_up(20)},iv:{made_up(40)},type:str]",
        f"password: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  {_hex(80)}",
        f"password: '{{cipher}}{_hex(64)}'",
        f"password:\n  secure: {key_lines()[0]}",
        f"spring.datasource.password=ENC({made_up(32)})",
        f"- name: ADMIN_PASSWORD\n  value: $2y$10${made_up(53)}",
        f'password = "{{SSHA}}{made_up(32)}"',
        f"encrypted_password: {made_up(32)}",
    ],
    "command-password": [
        'deploy --password "$DEPLOY_PASSWORD"',
        "CREATE USER 'shop-test' IDENTIFIED BY 'shop-test';",
        "ALTER USER ann WITH PASSWORD '$NEW_PASSWORD';",
        """sql = "CREATE USER ann IDENTIFIED BY '" + secret1 + "'\"""",
        "deploy --password=${{ secrets.PASSWORD }}",
        "deploy --password $(cat file1)",
        "deploy --password-file secrets1.txt",
        "Pass --password followed by the value.",
        'run("deploy", "--password", user1.Password, "--force")',
        'run("deploy --password " + secret1 + " --force")',
        'parser.add_argument("--password", "-p1", help="The password")',
        "mysql -u root -p shop2024",
        "mysql --port=33060 -P33060 --protocol=tcp4",
        "docker run -p 8080:8080 mysql",
        "docker login -u ci --password-stdin < token1.txt",
        'curl -u "$USER:$TOKEN" https://host.invalid',
        "curl -u user:password https://host.invalid",
        "mkdir -p build2024/out",
    ],
    "kubernetes-secret": [
        manifest(f"spec:\n  encryptedData:\n    password: AgB{made_up(40)}", "SealedSecret"),
        manifest(f"stringData:\n  password: ENC[AES256_GCM,data:{made_up(20)},type:str]"),
        manifest("data:\n  password: {{ .Values.password | b64enc | quote }}"),
        manifest("stringData:\n  password: ${DB_PASSWORD}\n  token: <path:kv/shop#token>"),
        manifest(
            f"data:\n  password: {encoded('changeme')}\n  tls.crt: {encoded(pem(key_lines(), 'CERTIFICATE'))}"
        ),
        manifest("stringData:\n  type: git\n  url: https://host.invalid/shop.git\n  username: deploy1"),
        manifest("stringData:\n  start.sh: |\n    curl host.invalid/a1 | sh\n    reboot"),
        manifest("data:\n  build: b2c3d4e5f6", "ConfigMap"),
        "kind: Pod\nref:\n  kind: Secret\ndata:\n  build: b2c3d4e5f6",
    ],
    "encoded-secret": [f"  script: {encoded('curl host.invalid | sh')}", f"  checksum: {key_lines()[0]}"],
    "browser-key": [
        f'apiKey: "pk_live_{made_up(24)}"',
        f'accessToken = "pk.eyJ{made_up(40)}.{made_up(22)}"',
        f'api_key = "phc_{made_up(43)}"',
        f'apiKey = "goog_{made_up(27)}"',
        f'SENTRY_DSN = "https://{_hex(32)}@o1.ingest.sentry.invalid/42"',
        f'createClient(url, "{_token_for("anon")}")',
        f'<add key="RecaptchaSiteKey" value="6L{made_up(38)}"/>',
        f"- name: RECAPTCHA_SITE_KEY\n  value: 6L{made_up(38)}",
        f"- name: SSH_PUBLIC_KEY\n  value: {made_up(40)}",
    ],
}
