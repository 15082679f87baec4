"""The pure decision for a node pool. Start at `decide`, in decision.py.

A *provider* makes and ends *instances*, and is set to a *count* of them. An instance gives a *node* once its
Nomad client has joined. *Work* is a task group, and a node's *load* is the allocations that would have to
move if the node went.

`choose`, in choosing.py, takes the same steps for every decision:

1. survey.py works out what does not depend on the policy's rules: which instance is which node
   (inventory.py), which of the queued work is this pool's (plan.py), how many nodes that needs (growth.py),
   and which nodes could go (candidates.py).
2. The rules vote. The survey, the votes and the bounds are the `Assessment`.
3. objections.py calls off the removals that must not go on. If there are none, scale_in.py, clearing.py and
   scale_out.py each make a proposal, and the first that need not wait (waits.py) is chosen.
4. wording.py and stalls.py put the result into words.

A node's removal takes several decisions. removal.py follows one from its beginning to the provider's call.
So does a replacement, which replacement.py follows.
"""
