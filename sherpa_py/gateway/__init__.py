"""`sherpa gateway`: a proxy that holds a request while its group is woken, and tells the leader of its load.

A request goes through these, in this order:

    door.py      accepts its connection, and bounds what clients can hold
    visitor.py   reads that connection's requests, one at a time
    sites.py     finds the site of its host, which is one route with all that goes on at it
    site.py      chooses an allocation, or holds the request until there is one
    upstream.py  is one allocation: whether it is ready, and the connections to it
    relay.py     passes the request on, and the response back

Beside them, link.py talks to the leader, and following.py follows the allocations in Nomad.
"""
