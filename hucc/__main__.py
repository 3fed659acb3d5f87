from hucc.cli import main

main()
