from sherpa_py.cli.main import main

main()
