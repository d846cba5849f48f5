from captk.cli import main

main()
