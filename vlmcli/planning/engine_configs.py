"""Ways to load the engine for a job, from the fastest to the leanest. None of them costs any detail."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace

from vlmcli.families.pair import Pair
from vlmcli.families.profile import pad_cells
from vlmcli.planning.memory import estimate
from vlmcli.planning.terms import Budget, Demand, EngineConfig
from vlmcli.settings import Settings

_MICRO_BATCH, _LEAST_MICRO_BATCH = 512, 32


@dataclass(frozen=True)
class Placement:
    """A rule for what goes on the GPUs."""

    projector: bool = False
    every_layer: bool = False  # If not, as many layers as fit.


@dataclass(frozen=True)
class EngineConfigs:
    pair: Pair
    budget: Budget
    settings: Settings

    def placements(self) -> list[Placement]:
        """From the fastest to the one that asks the least of the GPUs."""
        if not self.budget.devices:
            return [Placement()]
        projector = not self.settings.no_mmproj_offload
        return [Placement(projector, True), Placement(projector), *([Placement()] if projector else [])]

    @property
    def most_layers(self) -> int:
        every = self.pair.language.layers + 1
        asked = self.settings.n_gpu_layers
        return every if asked is None or asked < 0 else min(asked, every)

    def micro_batches(self, demand: Demand, context: int) -> list[int]:
        settings = self.settings
        first = min(settings.ubatch_size or _MICRO_BATCH, settings.batch_size or context, context)
        halved = [first >> shift for shift in range(1, 12) if first >> shift >= _LEAST_MICRO_BATCH]
        return list(dict.fromkeys(max(size, demand.min_ubatch) for size in (first, *halved)))

    def leanest(self, demand: Demand, placement: Placement) -> EngineConfig | None:
        """The config that takes the least RAM, or `None` if the GPUs cannot follow `placement`."""
        context = pad_cells(demand.cells)
        settings, layers = self.settings, self.pair.language.layers
        config = EngineConfig(
            context=context,
            sequences=1,
            micro_batch=self.micro_batches(demand, context)[-1],
            flash=settings.flash_attn != "off",
            swap=True,
            layer_count=layers + 1,
            cache_types=(settings.cache_type_k, settings.cache_type_v),
            cpu_experts=(layers if settings.cpu_moe else min(settings.n_cpu_moe, layers)) * bool(self.budget.devices),
        )
        return self.placed(config, demand, placement)

    def variants(self, lean: EngineConfig, demand: Demand, swap: bool) -> list[EngineConfig]:
        """`lean` with the same placement, and with what is faster put back."""
        return [replace(lean, micro_batch=size, swap=swap) for size in self.micro_batches(demand, lean.context)]

    def placed(self, config: EngineConfig, demand: Demand, placement: Placement) -> EngineConfig | None:
        """Fill the largest device with the last layers, then the next device with those before."""
        count = len(self.budget.devices)
        if not count:
            return config
        config = replace(config, layers=(0,) * count, projector_device=count - 1 if placement.projector else None)
        config = replace(config, device_names=tuple(device.name for device in self.budget.devices))
        if not self._fits_devices(config, demand):
            return None
        for device in reversed(range(count)):
            options = [
                replace(config, layers=(*config.layers[:device], layers, *config.layers[device + 1 :]))
                for layers in range(self.most_layers - config.gpu_layers + 1)
            ]
            if self._fits_devices(options[-1], demand):
                return options[-1]
            # Reserve room for a full micro-batch: layers on the GPU are of little use if prefill is slow.
            first_misfit = bisect_left(options, True, 1, key=lambda option: not self._fits_at_speed(option, demand))
            config = options[first_misfit - 1]
        return None if placement.every_layer else config

    def _fits_devices(self, config: EngineConfig, demand: Demand) -> bool:
        return estimate(self.pair, self.budget, config, demand).fits_devices(self.budget)

    def _fits_at_speed(self, config: EngineConfig, demand: Demand) -> bool:
        sizes = self.micro_batches(demand, config.context)
        return self._fits_devices(replace(config, micro_batch=sizes[len(sizes) // 2]), demand)
