def version_of(nomad):
    return tuple(map(int, nomad.get("/v1/agent/self")["config"]["Version"]["Version"].split(".")))
