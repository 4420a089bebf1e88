# Rules for Ruby. docs/rules.md describes the format.

parts:
  shell: '(?:Kernel\.)?(?:system|exec|spawn)|IO\.popen|Open3\.(?:capture|popen)\w+'
  shell_words: '\b(?:system|exec|spawn|popen\w*|capture\w+)\b|`|%x'

flow:
  inputs: '^(?:params|cookies|\w+_params)\b|^request\.(?:params|parameters|body|headers|cookies|query_\w+|raw_post|referr?er|user_agent|(?:full)?path|original_url|GET|POST)\b'
  not_inputs: '^cookies\.(?:signed|encrypted)|\]\.(?:path|tempfile)\(|\[tempfile\]'

rules:
  - id: ruby-eval
    kind: eval
    fix: Parse data with `JSON.parse`, or look the action up in a hash.
    find: 'eval\b|constantize|\b(?:public_)?send\b|\bERB\b'
    checks:
      - {call: '.*\.(?:safe_)?constantize', args: {object: '^{{input}}'}, not_near: 'include\?|\.in\?'}
      - {call: '(?:Kernel\.|binding\.)?eval|{{owner}}instance_eval', value: '{{value}}', lacks: '[( ]&'}
      - {call: '{{owner}}(?:class|module)_eval|ERB\.new', value: '{{input}}'}
      - {call: '{{owner}}(?:public_)?send', value: '^{{input}}$', has: 'send[( ]params\[', not_near: 'include\?|\.in\?'}
    matches: ['params[:type].constantize.new', 'eval(params[:code])', 'eval "1 + #{text}"']
    passes: ['eval("1 + 1")', 'instance_eval(&block)', 'redis.eval(script)', '# eval(text)', "=begin\neval(text)\n=end"]

  - id: ruby-sql-injection
    kind: sql-injection
    safe: '{{sql_safe}}|\b[A-Z]\w+\.table_name\('
    safe_in_quotes: '{{sql_escape}}|Mysql2\b\S*\.escape\('
    find: '{{sql_words}}|\b(?:(?:re)?order|group|having|joins|pluck|\w+_by_sql|execute|exec_query|select_\w+|(?:update|delete)_all|Arel)\b'
    checks:
      - {text: '.*', value: '{{sql_with_value}}', not_named: '{{message_call}}'}
      - {call: '{{owner}}(?:where|having|find_by|not)', value: '^[^\x1f]*{{sql_slot}}'}
      - {call: '{{owner}}(?:(?:re)?order|joins|group|where|having|pluck|select|update_all)', value: '^[^\x1f]*(?:\s[^\x1f]*{{input}}|{{input}}\s)', lacks: '[( ]\['}
      - {call: 'Arel\.sql|{{owner}}(?:joins|from|lock)', value: '{{text_from_input}}'}
      - {call: '{{owner}}(?:(?:find|count)_by_sql|execute|exec_query)', value: '^[^\x1f]*{{sql_to_run}}', lacks: '[( ]\['}
      - {call: '{{owner}}select_(?:all|one|rows|values?)', value: '{{text_from_input}}'}
    matches:
      - 'User.where("name = ''#{name}''")'
      - 'db.execute("SELECT * FROM users WHERE id = #{id}")'
      - "query = <<~SQL\n  SELECT * FROM users WHERE id = #{id}\nSQL\ndb.execute(query)"
    passes:
      - User.where("name = ?", params[:name])
      - 'User.where(name: params[:name])'
      - 'User.where("id = #{id.to_i}")'

  - id: ruby-command-injection
    kind: command-injection
    fix: Pass the program and each argument apart, as in `system("ls", folder)`.
    find: '{{shell_words}}|\bopen\('
    checks:
      - {call: '(?:Kernel\.)?open', value: '{{program_from_input}}'}
      - {call: 'backticks', value: '{{value}}'}
      - {call: '{{shell}}', value: '^[^\x1f]*{{value}}[^\x1f]*$', not_args: {1: '^[^rw]|..'}, lacks: '[( ]\*'}
      - {call: '{{shell}}', args: {all: '{{shell_script}}'}}
    matches: ['system("ls #{folder}")', 'out = `ls #{folder}`', 'IO.popen("ls " + folder, "r")', 'system "sh", "-c", line']
    passes: ['system("ls", folder)', 'system(*command)', 'out = `ls`', 'system("ls #{Shellwords.escape(folder)}")', 'system("ls #{folder.shellescape}")']

  - id: ruby-unsafe-deserialization
    kind: unsafe-deserialization
    fix: Use JSON or `YAML.safe_load` for data that others can write.
    find: '\b(?:Marshal|YAML|Psych|Oj)\b'
    safe: '\.dump\('
    checks:
      - {call: 'Marshal\.(?:load|restore)|(?:YAML|Psych)\.unsafe_load(?:_file)?|Oj\.object_load', value: '{{value}}'}
      - {call: '(?:YAML|Psych)\.load', value: '{{input}}'}
    matches: ['Marshal.load(data)', 'YAML.unsafe_load(text)', 'YAML.load(params[:text])']
    passes: ['Marshal.load(Marshal.dump(value))', 'YAML.safe_load(params[:text])']

  - id: ruby-xxe
    kind: xxe
    fix: Leave `noent` and `dtdload` off.
    find: '(?i:noent|dtdload)'
    checks: [{call: 'Nokogiri\b.*', has: '\.(?:noent|dtdload)\b|::(?:NOENT|DTDLOAD)\b'}]
    matches: ['Nokogiri::XML(text) { |config| config.noent }']
    passes: ['Nokogiri::XML(text) { |config| config.nonet }']

  - id: ruby-xss
    kind: xss
    safe: '{{html_safe}}|\b(?:\w+_tag|tag\.\w+|link_to\w*|render)\('
    fix: Let the template escape the value, or use `sanitize` or `content_tag`.
    find: '\b(?:html_safe|raw|inline)\b'
    checks:
      - {call: '.*\.html_safe', args: {object: '{{input}}|<{{any}}{{value}}'}}
      - {call: 'raw', value: '{{input}}|<{{any}}{{value}}'}
      - {call: 'render', args: {inline: '{{input}}'}}
    matches: ['"<b>#{name}</b>".html_safe', 'raw(params[:text])']
    passes: ['"<br>".html_safe', '"<b>#{h(name)}</b>".html_safe']

  - id: ruby-path-traversal
    kind: path-traversal
    find: '\b(?:File|IO|FileUtils|Dir|Pathname|Rails\.root|send_file)\b|\bfile:'
    checks:
      - {call: '(?:File|IO)\.(?:read|binread|readlines|foreach|open|new|write|binwrite|delete|unlink)|FileUtils\.(?:rm|remove|mkdir)\w*|Dir\.(?:glob|entries|children)|send_file', value: '{{input}}', not_near: '{{path_check}}', lacks: '\.(?:path|tempfile)\b'}
      - {call: 'FileUtils\.(?:cp|copy|mv|move)\w*|File\.rename', args: {0|1: '{{input}}'}, not_near: '{{path_check}}'}
      - {call: '(?:Pathname\.new|Rails\.root\(\)\.join)\(\)\.(?:read|binread|write|open|delete)', args: {object: '{{input}}'}, not_near: '{{path_check}}'}
      - {call: 'render', args: {file: '{{input}}'}, not_near: '{{path_check}}'}
    matches: ['send_file File.join(ROOT, params[:name])', 'File.read("files/#{params[:name]}")']
    passes: ['File.read(File.join(ROOT, File.basename(params[:name])))', 'File.read(path)']

  - id: ruby-ssrf
    kind: ssrf
    find: '\b(?:HTTP|HTTParty|Faraday|RestClient|URI)\b'
    checks:
      - {call: '(?:(?:Net\.)?HTTP|HTTParty|Faraday|RestClient)\.(?:get|post)\w*|URI\.open', value: '{{host_from_input}}', not_near: '{{host_check}}'}
    matches: ['Net::HTTP.get(URI(params[:url]))', 'URI.open(params[:url])']
    passes: ['HTTParty.get("https://api.invalid/#{params[:id]}")']

  - id: ruby-open-redirect
    kind: open-redirect
    find: '\bredirect(?:_to)?\b'
    checks:
      - {call: 'redirect(?:_to)?', value: '{{host_from_input}}', not_near: '{{redirect_check}}', lacks: '{{own_url}}|allow_other_host: *false'}
    matches:
      - 'redirect_to params[:next]'
    passes:
      - 'redirect_to user_path(params[:id])'
      - 'redirect_to "/users/#{params[:id]}"'

  - id: ruby-jwt-unverified
    kind: jwt-unverified
    fix: Pass the key, `true` and the allowed algorithm to `JWT.decode`.
    find: '\bJWT\b'
    checks: [{call: 'JWT\.decode', args: {2: '{{turned_off}}'}}]
    matches: ['JWT.decode(token, nil, false)']
    passes: ['JWT.decode(token, key, true, algorithm: "RS256")']

  - id: ruby-tls-disabled
    kind: tls-disabled
    find: 'verify'
    checks:
      - {setting: '{{owner}}\w*verify_(?:mode|ssl)', value: '^[\w.]*VERIFY_NONE$|{{turned_off}}', not_if: '(?i:verif|insecure)'}
      - {setting: '(?:HTTParty|Faraday)\b.*\(verify', value: '{{turned_off}}'}
    matches: ['http.verify_mode = OpenSSL::SSL::VERIFY_NONE', 'Faraday.new(url, ssl: { verify: false })']
    passes: ['http.verify_mode = OpenSSL::SSL::VERIFY_PEER']

  - id: ruby-weak-hash
    kind: weak-hash
    find: 'Digest::'
    checks: [{call: '{{owner}}Digest\.(?:MD5|SHA1)\.\w*digest', not_near: '{{plain_hashing}}'}]
    matches: ['Digest::MD5.hexdigest(password)']
    passes: ['Digest::SHA256.hexdigest(text)']

  - id: ruby-weak-cipher
    kind: weak-cipher
    find: 'Cipher'
    checks: [{call: 'OpenSSL\.Cipher\.new', value: '{{weak_cipher}}'}]
    matches: ['OpenSSL::Cipher.new("aes-128-ecb")']
    passes: ['OpenSSL::Cipher.new("aes-256-gcm")']

  - id: ruby-weak-random
    kind: weak-random
    fix: Use `SecureRandom`.
    find: '\brand\b|\.(?:sample|shuffle)\b'
    checks:
      - {call: '(?:(?:Kernel|Random(?:\.new\(\))?)\.)?rand'}
      - {call: 'rand', stored_in: '{{code_name}}', has: '{{digits}}'}
      - {call: '.*\.(?:sample|shuffle)', near: '\.join\b', lacks: 'SecureRandom'}
    matches: ['token = rand(36**8).to_s(36)']
    passes: ['token = SecureRandom.rand(100)']

  - id: strict-eval
    kind: strict-eval
    find: 'eval\b'
    checks: [{call: '(?:Kernel\.|binding\.)?eval|{{owner}}(?:instance|class|module)_eval', value: '', lacks: '[( ]&'}]
    matches: ['eval("1")']
    passes: ['instance_eval(&block)']

  - id: strict-shell
    kind: strict-shell
    find: '{{shell_words}}'
    checks: [{call: 'backticks|{{shell}}', value: '^[^\x1f]+$', not_args: {1: ''}, lacks: '^[\w.]+[( ]\*'}]
    matches: ['`make`', 'system("make all")']
    passes: ['system("make", "all")']
