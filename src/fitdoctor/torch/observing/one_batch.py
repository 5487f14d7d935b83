"""What `checkup` can learn from one batch beyond its layers."""

from contextlib import suppress

import torch
from torch import nn

from fitdoctor.backends.torch.batches import Batch, Loss, for_loss
from fitdoctor.checks.registry import Observation
from fitdoctor.torch.observing.input_probes import next_tokens, row_mixing
from fitdoctor.torch.observing.loss_calls import LossSpy
from fitdoctor.torch.observing.loss_probes import against, read_loss
from fitdoctor.torch.observing.operations import Listener, OperationLog
from fitdoctor.torch.observing.replica import Replica
from fitdoctor.torch.observing.step import recorded_step
from fitdoctor.torch.probing import model_state_kept


def observe_batch(model: nn.Module, batch: Batch, loss: Loss) -> list[Observation | None]:
    """What cannot be measured is left out, and its check then says so."""
    facts: list[Observation | None] = []
    with suppress(Exception):
        replica, log = Replica([model], [], own_memory=False), OperationLog()
        batch = batch.copied_to(next(model.parameters()).device)
        with model_state_kept(copy := replica.modules[0]):
            output = batch.through(copy)
            log.add(model, batch.inputs, batch.keywords, output)
            with Listener(log.add), LossSpy() as spy:
                value = loss(for_loss(output, loss), batch.target)
            facts += [against(read_loss(call).output, call.target) for call in spy.calls[:1]]
        if step := recorded_step(log, value, spy.calls):
            with torch.no_grad():
                facts.append(row_mixing(replica, step, step.inputs[0], None, is_full_batch=False))
                facts.append(next_tokens(replica, step, step.inputs[0]))
    return facts
