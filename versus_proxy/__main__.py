from versus_proxy.cli import main

main(prog_name="versus-proxy")
