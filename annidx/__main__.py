from annidx.cli import main

main()
