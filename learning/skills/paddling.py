"""Ball paddling: a rhythmic DMP, learned by imitation alone."""

from dataclasses import replace
from typing import ClassVar

from controllers.policy.primitive_action import encode_movement
from controllers.primitives import Rhythmic
from learning.learners.terms import Polynomial
from learning.skills.environment import SkillEnvironment
from learning.skills.skill import Skill

BASIS_COUNT = 10
CYCLE_COUNT = 110


class Paddling(Skill):
    name, test_episode_count, imitation_test_episode_count, video_episode_count = "paddling", 10, 0, 1
    trial_counts: ClassVar = {"imitation": 0}
    test_episodes_per_job = 1

    def __init__(self, environment: SkillEnvironment, method: str, seed: int) -> None:
        super().__init__(environment, method, seed)
        demonstration = environment.create_demonstrator(self._rng).demonstrate_paddling()
        movement = Rhythmic.fit(demonstration.times, demonstration.positions, BASIS_COUNT)
        self.stage = self._build_stage("rhythmic", movement, 0.1, releases_object=True)
        action = encode_movement(replace(movement, duration=CYCLE_COUNT * movement.period), demonstration.release_time)
        self.imitation_terms = [Polynomial(weights=action[None], degree=0)]
