# Shell functions that a rewritten test command calls to record its steps. See testing/shell.py.
# Each step that starts gets a numbered folder with its id, its parent, its reports and its exit status.
pw_reports=/pullwright/reports
pw_failed=

# Lets every script reach the test command's own output, even from inside a pipe.
pw_share_output() {
    exec 8>&1
    export PULLWRIGHT_OUTPUT="/proc/$$/fd/8"
}

# Says in the output which step prints what follows. The mark is a terminal code, so it is never shown.
pw_mark_output() {
    if [ -p "${PULLWRIGHT_OUTPUT-}" ]; then
        { printf '\033[?7;%sz' "$PULLWRIGHT_STEP" >>"$PULLWRIGHT_OUTPUT"; } 2>/dev/null || :
    fi
}

# Usage: pw_expect ID... Records the steps that this script must run.
pw_expect() {
    echo "$@" >>"$pw_reports/steps/expected"
}

# Usage: pw_begin ID. Like pw_end, it leaves $? as it found it.
pw_begin() {
    pw_status=$? pw_number=${pw_number:-1}
    until command -p mkdir "$pw_reports/steps/$pw_number" 2>/dev/null; do
        [ -e "$pw_reports/steps/$pw_number" ] || exit 125
        pw_number=$((pw_number + 1))
    done
    echo "$1 ${PULLWRIGHT_STEP:-0}" >"$pw_reports/steps/$pw_number/id"
    export PULLWRIGHT_STEP="$pw_number"
    pw_mark_output
    case ":${PYTHONPATH-}:" in
    *":$pw_reports/python:"*) ;;
    *) export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$pw_reports/python" ;;
    esac
    case "${NODE_OPTIONS-}" in
    *node_hook.cjs*) ;;
    *) [ ! -e "$pw_reports/node_hook.cjs" ] ||
        export NODE_OPTIONS="${NODE_OPTIONS:+$NODE_OPTIONS }--require=$pw_reports/node_hook.cjs" ;;
    esac
    return "$pw_status"
}

pw_end() {
    pw_status=$? pw_folder="$pw_reports/steps/$PULLWRIGHT_STEP"
    [ "$pw_status" = 0 ] && [ -e "$pw_folder/recipe-failed" ] && pw_status=2
    echo "$pw_status" >"$pw_folder/status"
    # The host follows logs only in this folder, and may not have read all of this one.
    [ ! -f "$pw_reports/output.log" ] ||
        command -p ln "$pw_reports/output.log" "$pw_reports/output.log.$PULLWRIGHT_STEP" 2>/dev/null || :
    command -p find "$pw_reports" -maxdepth 1 -type f \
        \( -name '*.xml' -o -name '*.trx' -o -name '*-*.json' -o -name 'live-*.jsonl' -o -name rspec.json \
        -o -name output.log \) -exec mv {} "$pw_folder" \;
    if [ "$pw_status" != 0 ]; then
        pw_tests_failed=$(command -p find "$pw_folder" -name '*.*')
    fi
    IFS=' ' read -r pw_id PULLWRIGHT_STEP <"$pw_folder/id"
    pw_mark_output
    return "$pw_status"
}

# Usage: pw_chain N; a || pw_defer N; b; pw_result N. The status is the first failure, as for `a && b`.
pw_chain() {
    eval "pw_status=$? pw_chain_$1="
    return "$pw_status"
}

pw_defer() {
    eval "pw_chain_$1=\${pw_chain_$1:-$?}"
}

pw_result() {
    eval "return \${pw_chain_$1:-$?}"
}

# The script would have ended here. It goes on, and pw_exit ends it with this status.
pw_abort() {
    pw_failed=${pw_failed:-$?}
}

# Usage: pw_leave STATUS. Stands for an `exit` that handles a failure.
pw_leave() {
    [ "${1:-0}" = 0 ] && exit "${pw_failed:-0}"
    pw_failed=${pw_failed:-$1}
}

# Usage: pw_goes_on || return. Succeeds, and defers the failure, if the last step to fail left a test report.
# Any other `return` or `break` is kept, since a caller may depend on it.
pw_goes_on() {
    pw_status=$?
    [ -n "${pw_tests_failed-}" ] || return $((pw_status ? pw_status : 1))
    pw_failed=${pw_failed:-1} pw_tests_failed=
}

# After a failed step: what `set -e` would have done, but deferred.
pw_errexit() {
    pw_status=$?
    case $- in *e*) pw_failed=${pw_failed:-$pw_status} ;; esac
    return "$pw_status"
}

# After a failed `cd` or `source`. Inside a step the shell ignores `set -e`, so it is applied here.
pw_require() {
    pw_status=$?
    case $- in *e*) exit "$pw_status" ;; esac
    return "$pw_status"
}

pw_subshell() {
    pw_status=$? pw_failed=
    return "$pw_status"
}

pw_exit() {
    exit "${pw_failed:-$?}"
}

# Ends a make recipe. Even with -k, make skips a target whose prerequisite failed. So the recipe succeeds,
# and pw_end gives the step that called make the status that make would have had.
pw_end_recipe() {
    pw_status=${pw_failed:-$?}
    [ "$pw_status" != 0 ] && [ "${PULLWRIGHT_STEP:-0}" != 0 ] || exit "$pw_status"
    : >"$pw_reports/steps/$PULLWRIGHT_STEP/recipe-failed"
}
