"""Puts a waiting run's request to the person at the terminal."""

import asyncio
import os
import sys

from app.local.solve_text import request
from app.terminal import note
from pullwright.agent import approval
from pullwright.agent.report import build_report
from pullwright.agent.state import AgentResult, AgentState
from pullwright.text import decode

_PROMPTS = {
    "question": "Your answer (nothing stops the run)",
    "plan": "Carry out this plan? y, n, or say what to change",
    "diff": "Keep this change? y, n, or say what to change",
    "steps": "Go on? y, n, or say what to change",
}


async def resumed(state: AgentState, approve: bool) -> bool:
    """False if the run stays as it is, since it does not wait or there is nobody to ask."""
    if not (wait := state.wait):
        return False
    if approve and wait.kind in ("plan", "diff"):
        note(f"{'approved':<10} {wait.text}")
        approval.approve(state, wait.hash)
        return True
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    note(f"\n{request(build_report(state))}\n")
    print(f"{_PROMPTS[wait.kind]}: ", end="", file=sys.stderr, flush=True)
    reply = await _line()
    word = "" if wait.kind == "question" else reply.lower().rstrip(".")
    if not reply or word in ("n", "no"):
        state.ending = AgentResult(status="failed", reason="It was stopped at the terminal.")
    elif word in ("y", "yes"):
        approval.approve(state, wait.hash)
    else:
        approval.revise(state, reply)
    return True


async def _line() -> str:
    """Not in a thread, which Ctrl-C could not end."""
    loop, typed, terminal = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    loop.add_reader(terminal, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(terminal)
    return decode(os.read(terminal, 65536)).strip()
