site_name: sfv-gym
site_description: Gymnasium environments and agents for short-video exploration and audience reach
site_dir: build/site
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/reference/generate.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "!^saved$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/benchmark.md
      - tutorials/campaign.md
      - tutorials/serving.md
      - tutorials/reach.md
  - How-to:
      - environments.md
      - worlds.md
      - logs.md
      - files.md
      - benchmarking.md
      - own-agent.md
      - campaigns.md
      - serving.md
      - live-use.md
      - adapters.md
      - reinforcement-learning.md
      - communities.md
      - reach.md
  - Methods:
      - agents.md
      - segment-mixture.md
      - aat.md
      - linear-agents.md
      - gap-design.md
      - stopping.md
      - results.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/sfv_gym.md
      - reference/agents.md
      - reference/video.md
      - reference/logs.md
      - reference/campaign.md
      - reference/community.md
      - reference/bench.md
      - reference/stats.md
  - glossary.md
  - architecture.md
