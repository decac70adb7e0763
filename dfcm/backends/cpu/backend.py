"""The CPU implementation of `Backend`."""

from dfcm.backends.base import Backend
from dfcm.backends.cpu import candidate_lists, launch, routines


class CpuBackend(Backend):
    """The reference backend. It supports every variant."""

    prepare_batch = staticmethod(launch.prepare_batch)
    create_statistics = staticmethod(launch.create_statistics)
    compute_statistics = staticmethod(launch.compute_statistics)
    predict_batch = staticmethod(launch.predict_batch)
    supports_approximation = staticmethod(candidate_lists.supports_approximation)
    create_approximate_evaluator = staticmethod(candidate_lists.CandidateListEvaluator.from_sample)
    apply_transform = staticmethod(routines.apply_transform)
    standardize_rows = staticmethod(routines.standardize_rows)
    compute_moments = staticmethod(routines.compute_moments)
    compute_squared_distances = staticmethod(routines.compute_squared_distances)
    sum_by_cluster = staticmethod(routines.sum_by_cluster)


BACKEND = CpuBackend()
