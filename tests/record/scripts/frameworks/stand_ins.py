from collcheck_stand_ins import stand_in


@stand_in("shop::double_")
def double_(tensor):
    tensor.mul_(2)


@stand_in("uninstalled.kernels.norm")
def norm(tensor):
    # A kernel makes no host wait, so this must not order anything.
    return tensor.new_full((), tensor.norm().item())


@stand_in("built.add_one")
@stand_in("installed.add_one")
def add_one(tensor):
    return tensor + 1
