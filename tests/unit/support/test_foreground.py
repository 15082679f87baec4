import structlog

from sherpa_py.support.foreground import run_in_foreground


def test_what_a_command_logs_stays_out_of_its_output(capsys):
    async def work():
        structlog.get_logger().info("read the fleet")
        structlog.get_logger().warning("a page was refused")
        return 7

    assert run_in_foreground(work()) == 7
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "a page was refused" in printed.err
    assert "read the fleet" not in printed.err
