"""Ranks a kernel's basic blocks, so that diverged lanes meet again as early as they can."""

from tests.support.ptx.interface import NO_GUARD, Control


def rank_basic_blocks(code):
    """Sets `rank` and `starts_basic_block` in the instructions."""
    starts = {0}
    for position, instruction in enumerate(code):
        if instruction.control not in (Control.NONE, Control.POLL):
            starts.add(position + 1)
        if instruction.control == Control.BRANCH:
            starts.add(instruction.branch_target)
    starts = sorted(starts - {len(code)})
    ends = dict(zip(starts, [*starts[1:], len(code)], strict=True))
    successors = {start: _successors(code[end - 1], end) for start, end in ends.items()}
    for rank, start in enumerate(_in_flow_order(0, set(starts), successors)):
        code[start].starts_basic_block = True
        for instruction in code[start : ends[start]]:
            instruction.rank = rank


def _successors(last_instruction, next_position):
    control = last_instruction.control
    targets = [last_instruction.branch_target] if control == Control.BRANCH else []
    leaves = control in (Control.BRANCH, Control.RETURN) and last_instruction.guard == NO_GUARD
    return targets if leaves else [*targets, next_position]


def _in_flow_order(head, blocks, successors):
    """Each block after those that lead to it, and each loop whole, before its exits."""
    for first, *rest in reversed(_components(head, blocks, successors)):
        if rest:
            yield from _in_flow_order(first, {first, *rest}, successors)
        else:
            yield first


def _components(head, blocks, successors):
    """The loops and the lone blocks, last first, by Tarjan's algorithm.

    Edges back to the head are ignored, so that the head's own loop falls apart into its contents.
    """
    depths, stack, components = {}, [], []
    finished = len(blocks)  # Deeper than any block on the stack.

    def visit(block):
        """Returns the least depth that can be reached from the block."""
        least = depth = depths[block] = len(stack)
        stack.append(block)
        for target in successors[block]:
            if target in blocks and target != head:
                least = min(least, depths[target] if target in depths else visit(target))
        if least == depth:
            components.append(stack[depth:])
            depths.update(dict.fromkeys(stack[depth:], finished))
            del stack[depth:]
        return least

    visit(head)
    return components
