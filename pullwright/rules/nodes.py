"""Reads syntax nodes of every grammar in the same way. Their names rarely clash, so one table serves all."""

from tree_sitter import Node


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


COMMENTS = _kinds("comment line_comment block_comment html_comment")
FUNCTIONS = _kinds("""
    function_definition function_declaration function_expression generator_function
    generator_function_declaration arrow_function method_definition method_declaration
    constructor_declaration func_literal function_item closure_expression lambda lambda_expression method
    singleton_method anonymous_function do_block local_function_statement
""")
BLOCKS = _kinds("""
    block statement_block compound_statement then else do_group case_item switch_case expression_case when
    if_statement if_modifier unless_modifier switch_block_statement_group switch_rule switch_section
    switch_default case_statement default_statement default_case match_arm while_statement
    enhanced_for_statement foreach_statement
""")
CONDITIONALS = _kinds("if_statement elif_clause if_expression if unless if_modifier unless_modifier")
CALLS = _kinds("""
    call call_expression new_expression method_invocation object_creation_expression invocation_expression
    function_call_expression member_call_expression nullsafe_member_call_expression scoped_call_expression
    macro_invocation command composite_literal type_conversion_expression
""")
# Syntax that the rules see as a call of this name.
KEYWORD_CALLS = {
    "echo_statement": "echo",
    "print_intrinsic": "echo",
    "exit_statement": "exit",
    "return_statement": "return",
    "include_expression": "include",
    "include_once_expression": "include",
    "require_expression": "include",
    "require_once_expression": "include",
    "shell_command_expression": "backticks",
    "subshell": "backticks",
    "pipeline": "pipeline",
}
MEMBERS = _kinds("""
    attribute member_expression selector_expression field_expression field_access member_access_expression
    nullsafe_member_access_expression scoped_identifier qualified_identifier scope_resolution qualified_type
    scoped_type_identifier class_constant_access_expression qualified_name
""")
SUBSCRIPTS = _kinds("""
    subscript subscript_expression index_expression element_reference element_access_expression array_access
""")
ACCESSES = MEMBERS | SUBSCRIPTS
VARIABLES = _kinds("""
    identifier variable_name constant shorthand_property_identifier shorthand_property_identifier_pattern
    instance_variable special_variable_name
""")
ASSIGNMENTS = _kinds("""
    assignment augmented_assignment assignment_expression augmented_assignment_expression
    operator_assignment assignment_statement compound_assignment_expr variable_assignment named_expression
""")
DECLARATIONS = _kinds("""
    variable_declarator short_var_declaration var_spec const_spec let_declaration const_item static_item
    init_declarator resource let_condition
""")
SETTERS = ASSIGNMENTS | DECLARATIONS
LOOPS = _kinds("""
    for_statement for_in_clause for_in_statement range_clause enhanced_for_statement foreach_statement
    for_expression for
""")
PAIRS = _kinds("keyword_argument pair keyed_element field_initializer jsx_attribute")
ENTRIES = PAIRS | {"argument", "array_element_initializer"}  # the last two only may have a key
MAPS = _kinds("dictionary object hash literal_value initializer_expression array_creation_expression")
LISTS = MAPS | _kinds("""
    list tuple set array array_expression array_initializer expression_list argument_list string_array
    initializer_list implicit_array_creation_expression collection_expression
""")
STRINGS = _kinds("""
    string template_string interpreted_string_literal raw_string_literal string_literal
    verbatim_string_literal interpolated_string_expression encapsed_string heredoc heredoc_body nowdoc
    nowdoc_body raw_string shell_command_expression bare_string
""")
TEXT = _kinds("""
    string_content string_fragment multiline_string_fragment interpreted_string_literal_content
    raw_string_literal_content string_literal_content raw_string_content heredoc_content nowdoc_string word
    escape_sequence escape_interpolation simple_symbol hash_key_symbol char_literal character_literal
    integer float number int_literal integer_literal number_literal decimal_integer_literal regex true false
    boolean boolean_literal none null nil null_literal undefined
""")
QUOTES = _kinds("""
    string_start string_end interpolation_start interpolation_brace interpolation_quote heredoc_start
    heredoc_end raw_string_start raw_string_end raw_string_delimiter type_conversion format_specifier
""")
JOINS = _kinds("concatenated_string chained_string concatenation")
OPERATIONS = _kinds("binary_operator binary_expression binary boolean_operator")
CHOICES = _kinds("conditional_expression ternary_expression conditional")
# Nodes whose value comes from one of their children other than the condition.
BRANCHES = _kinds("""
    if unless then else elsif case when if_expression else_clause block expression_statement match_expression
    match_block match_arm match_conditional_expression match_default_expression switch_expression switch_block
    switch_rule switch_expression_arm
""")
# Nodes whose value is a part of their first child's.
PARTS = _kinds("slice_expression conditional_access_expression")
# Nodes that stand for one of their children.
FIRST_CHILD = _kinds("""
    parenthesized_expression parenthesized_statements interpolation template_substitution await
    await_expression as_expression non_null_expression satisfies_expression try_expression literal_element
    jsx_expression list_splat spread_element splat_argument variadic_argument simple_expansion expansion
    command_name generic_name generic_type generic_function template_function pointer_expression
    pointer_declarator array_declarator as_pattern_target error_suppression_expression
    postfix_unary_expression type_assertion_expression in
""")
LAST_CHILD = _kinds("argument reference_expression cast_expression array_element_initializer type_assertion")


def children(node: Node) -> list[Node]:
    """Return a node's named children, without comments and quote marks."""
    return [child for child in node.named_children if child.type not in COMMENTS and child.type not in QUOTES]


def field(node: Node, *names: str) -> Node | None:
    """Return the first of these fields that the node has."""
    return next(filter(None, map(node.child_by_field_name, names)), None)


def unwrap(node: Node) -> Node:
    """Return the node inside any parentheses, casts and similar wrappers."""
    for _ in range(10):
        if node.type not in FIRST_CHILD and node.type not in LAST_CHILD:
            break
        if not (inner := children(node)):
            break
        node = inner[0] if node.type in FIRST_CHILD else inner[-1]
    return node


def callee(call: Node) -> tuple[Node | None, Node | None]:
    """Return a call's receiver, if it has one, and its function."""
    function = field(call, "function", "constructor", "method", "name", "macro", "type")
    if not function and call.type == "object_creation_expression":
        function = call.named_child(0) if call.named_child_count else None
    function = function and unwrap(function)
    if function and function.type in MEMBERS and len(parts := children(function)) > 1:
        return parts[0], unwrap(parts[-1])
    return field(call, "receiver", "object", "scope"), function


def pair(node: Node) -> tuple[Node, Node] | None:
    """Return the two sides of a keyword argument, an entry or an assignment, or None for any other node."""
    kind = node.type
    if kind in SETTERS:
        left, right = field(node, "left", "name", "pattern", "declarator"), field(node, "right", "value")
        if not right and kind == "variable_declarator" and node.child_count == 3:  # C# names no field
            right = node.child(2)
        return (left, right) if left and right else None
    if kind in ENTRIES and node.named_child_count > 1:
        parts = children(node)
        return (parts[0], parts[-1]) if len(parts) > 1 else None
    return None


def loop(node: Node) -> tuple[Node, Node] | None:
    """Return a loop's variables and the collection that they are taken from."""
    left, right = field(node, "left", "name", "variable", "pattern"), field(node, "right", "value")
    if not left and node.type == "foreach_statement" and len(parts := children(node)) > 1:
        right, left = parts[:2]  # PHP names no fields
    return (left, right) if left and right else None


def arguments(call: Node) -> list[Node]:
    if call.type in ("shell_command_expression", "subshell"):
        return [call]
    if call.type in KEYWORD_CALLS:
        return children(call)
    if call.type == "command":
        return call.children_by_field_name("argument")
    if call.type == "type_conversion_expression":  # Go's grammar cannot always tell it from a call
        return call.children_by_field_name("operand")
    found = []
    for child in call.named_children:
        if child.type in ("arguments", "argument_list"):
            found += children(child)
        elif child.type in ("initializer_expression", "literal_value", "generator_expression"):
            found.append(child)
        elif child.type == "token_tree":
            found += _macro_arguments(child)
    return found


def _macro_arguments(tokens: Node) -> list[Node]:
    """Return each argument's first token, since the Rust grammar leaves a macro's arguments unparsed."""
    found, starts = [], True
    for token in tokens.children:
        if starts and token.is_named:
            found.append(token)
        starts = token.type == "," or (starts and not token.is_named)
    return found
