from ortpatch.cli.main import main

main()
