"""Checks a change by running the repository's tests without it and with it.

`prover.Prover` proves a change, and `merge.verify_merge` checks a merge. They need only git trees and the
sandbox's build environments, so they work on anyone's change. `proof.Proof` is the result.
"""
