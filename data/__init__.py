"""Files that ship with SkillGate: the benchmark's vocabulary and an example library."""
