"""Projects for the runners that CI does not install. None needs a package registry: see record.py."""

from tests.sandbox.languages.samples import Sample

DEBIAN_JARS = "file:///usr/share/maven-repo"
JUNIT = "import org.junit.jupiter.api.*;\n"


def jvm(build_files):
    return Sample(
        {
            **build_files,
            "src/main/java/calc/Calc.java": "package calc;\nclass Calc { static int one = 1; }",
            "src/test/java/calc/CalcTest.java": f"""package calc;
{JUNIT}class CalcTest {{
    @Test void adds() {{}}
    @Test void wrong() {{ Assertions.assertEquals(2, Calc.one, "bad sum"); }}
    @Test @Disabled void later() {{}}
}}""",
            "src/test/java/calc/MoreTest.java": f"""package calc;
{JUNIT}class MoreTest {{ @Test void adds() {{}} }}""",
        },
        ["calc.CalcTest#adds", "calc.MoreTest#adds"],
        {"calc.CalcTest#wrong": "bad sum"},
        ["calc.CalcTest#later"],
        ("src/test/java/calc/MoreTest.java", ["calc.MoreTest#adds"]),
        {"src/test/java/calc/NewTest.java": "package calc;\nclass NewTest { int n = Calc.absent(); }"},
        {"src/test/java/calc/NewTest.java": "cannot find symbol"},
    )


def plugin(name, version):
    return f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"


MAVEN = jvm(
    {
        "pom.xml": f"""<project>
<modelVersion>4.0.0</modelVersion><groupId>calc</groupId><artifactId>calc</artifactId><version>1</version>
<properties><maven.compiler.release>11</maven.compiler.release></properties>
<repositories><repository><id>central</id><url>{DEBIAN_JARS}</url></repository></repositories>
<pluginRepositories>
  <pluginRepository><id>central</id><url>{DEBIAN_JARS}</url></pluginRepository>
</pluginRepositories>
<dependencies><dependency>
  <groupId>org.junit.jupiter</groupId><artifactId>junit-jupiter-engine</artifactId><version>debian</version>
</dependency></dependencies>
<build><plugins>
  {plugin("resources", "3.3.0")}{plugin("compiler", "3.10.1")}{plugin("surefire", "2.22.3")}
</plugins></build>
</project>"""
    }
)
GRADLE = jvm(
    {
        "settings.gradle": "rootProject.name = 'calc'",
        "build.gradle": f"""plugins {{ id 'java' }}
repositories {{ maven {{ url = '{DEBIAN_JARS}' }} }}
dependencies {{
    testImplementation 'org.junit.jupiter:junit-jupiter-engine:debian'
    testRuntimeOnly 'org.junit.platform:junit-platform-launcher:debian'
}}
test {{ useJUnitPlatform() }}""",
    }
)

RSPEC = Sample(
    {
        "Gemfile": 'gem "rspec"\n',
        "spec/a_spec.rb": """RSpec.describe "Calc" do
  it("adds") {}
  context("with 2") { it("is wrong") { expect(1 + 2).to eq(4), "bad sum" } }
  xit("later") {}
end""",
        "spec/b_spec.rb": 'RSpec.describe("Calc") { it("adds") {} }',
    },
    ["spec/a_spec.rb > Calc adds", "spec/b_spec.rb > Calc adds"],
    {"spec/a_spec.rb > Calc with 2 is wrong": "bad sum"},
    ["spec/a_spec.rb > Calc later"],
    ("spec/b_spec.rb", ["spec/b_spec.rb > Calc adds"]),
    {"spec/new_spec.rb": 'require "absent"'},
    {"spec/new_spec.rb": "absent"},
)
MINITEST = Sample(
    {
        "Gemfile": 'gem "minitest"\ngem "rake"\n',
        "Rakefile": 'require "rake/testtask"\nRake::TestTask.new { |t| t.pattern = "test/**/*_test.rb" }',
        "test/a_test.rb": """require "minitest/autorun"
class CalcTest < Minitest::Test
  def test_adds = puts("all is well")
  def test_wrong = assert_equal(4, 1 + 2, "bad sum")
  def test_raises = raise("no luck")
  def test_later = skip
end""",
        "test/b_test.rb": """require "minitest/autorun"
class MoreTest < Minitest::Test
  def test_adds; end
end""",
    },
    ["CalcTest#test_adds", "MoreTest#test_adds"],
    {"CalcTest#test_wrong": "bad sum", "CalcTest#test_raises": "no luck"},
    ["CalcTest#test_later"],
    ("test/b_test.rb", ["MoreTest#test_adds"]),
    {"test/new_test.rb": 'require "absent"'},
    {"test/new_test.rb": "absent"},
)

# xUnit, NUnit and MSTest come from NuGet. This adapter stands in for them, under the SDK's own test platform.
ADAPTER = """using System; using System.Linq; using System.Collections.Generic; using System.Reflection;
using Microsoft.VisualStudio.TestPlatform.ObjectModel;
using Microsoft.VisualStudio.TestPlatform.ObjectModel.Adapter;
using Microsoft.VisualStudio.TestPlatform.ObjectModel.Logging;
[FileExtension(".dll"), DefaultExecutorUri("executor://calc"), ExtensionUri("executor://calc")]
public class Adapter : ITestDiscoverer, ITestExecutor {
  static IEnumerable<TestCase> Find(IEnumerable<string> sources) =>
    from type in typeof(Adapter).Assembly.GetTypes() where type.Name.EndsWith("Tests")
    from method in type.GetMethods(BindingFlags.Static | BindingFlags.Public)
    select new TestCase($"{type.FullName}.{method.Name}", new Uri("executor://calc"), sources.First())
      { DisplayName = method.Name };
  public void DiscoverTests(
    IEnumerable<string> sources, IDiscoveryContext c, IMessageLogger l, ITestCaseDiscoverySink sink
  ) { foreach (var test in Find(sources)) sink.SendTestCase(test); }
  public void RunTests(IEnumerable<string> sources, IRunContext c, IFrameworkHandle h) =>
    RunTests(Find(sources), c, h);
  public void RunTests(IEnumerable<TestCase> tests, IRunContext context, IFrameworkHandle handle) {
    var filter = context.GetTestCaseFilter(
      ["FullyQualifiedName"], _ => TestCaseProperties.FullyQualifiedName);
    foreach (var test in tests.Where(t => filter?.MatchTestCase(t, _ => t.FullyQualifiedName) ?? true)) {
      var result = new TestResult(test) { Outcome = TestOutcome.Passed, DisplayName = test.DisplayName };
      var owner = Type.GetType(test.FullyQualifiedName[..^(test.DisplayName.Length + 1)]);
      try { owner.GetMethod(test.DisplayName).Invoke(null, null); }
      catch (TargetInvocationException error) {
        result.Outcome = test.DisplayName == "Later" ? TestOutcome.Skipped : TestOutcome.Failed;
        result.ErrorMessage = error.InnerException.Message;
      }
      handle.RecordResult(result);
    }
  }
  public void Cancel() {}
}"""
FRAMEWORK = "<TargetFramework>net10.0</TargetFramework><UseAppHost>false</UseAppHost>"
DOTNET = Sample(
    {
        "global.json": '{"sdk": {"version": "10.0.100", "rollForward": "latestFeature"}}',
        "nuget.config": "<configuration><packageSources><clear/></packageSources></configuration>",
        "Calc/Calc.csproj": f"""<Project Sdk="Microsoft.NET.Sdk">
<PropertyGroup>{FRAMEWORK}</PropertyGroup></Project>""",
        "Calc.Tests/Calc.Tests.csproj": f"""<Project Sdk="Microsoft.NET.Sdk">
<PropertyGroup>{FRAMEWORK}<IsTestProject>true</IsTestProject><AssemblyName>Calc.TestAdapter</AssemblyName>
<GenerateRuntimeConfigurationFiles>true</GenerateRuntimeConfigurationFiles></PropertyGroup>
<ItemGroup>
  <Reference Include="$(MSBuildExtensionsPath)Microsoft.VisualStudio.TestPlatform.ObjectModel.dll"/>
  <Reference Include="$(MSBuildExtensionsPath)testhost.dll"/>
</ItemGroup></Project>""",
        "Calc.Tests/Adapter.cs": ADAPTER,
        "Calc.Tests/CalcTests.cs": """namespace Calc;
public class CalcTests {
  public static void Adds() {}
  public static void Wrong() => throw new System.Exception("bad sum");
  public static void Later() => throw new System.Exception("later");
}""",
        "Calc.Tests/MoreTests.cs": "namespace Calc;\npublic class MoreTests { public static void Adds() {} }",
    },
    ["Calc.CalcTests.Adds", "Calc.MoreTests.Adds"],
    {"Calc.CalcTests.Wrong": "bad sum"},
    ["Calc.CalcTests.Later"],
    ("Calc.Tests/MoreTests.cs", ["Calc.MoreTests.Adds"]),
    {"Calc.Tests/NewTests.cs": "class NewTests { int n = Absent(); }"},
    {"Calc.Tests/NewTests.cs": "'Absent' does not exist"},
)

RECORDED = {"maven": MAVEN, "gradle": GRADLE, "rspec": RSPEC, "minitest": MINITEST, "dotnet": DOTNET}
