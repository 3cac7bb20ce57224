site_name: rlverdict
site_description: Which reinforcement-learning agent is better, and how sure can you be?
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: /generate/
hooks: [docs/generate/home.py]
watch: [README.md, src]

theme:
  name: material
  font: false # or every page would load fonts from the web
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start here:
      - I have results: analyse.md
      - I have a training script: scripts.md
      - I want to write an agent: tutorial.md
      - install.md
  - Design a study:
      - experiment.md
      - tuning.md
      - agents.md
      - your-agent.md
      - speed.md
      - environments.md
      - suites.md
      - wrappers.md
      - offpolicy.md
  - Run it:
      - pipelines.md
      - reuse.md
      - clusters.md
      - collectors.md
      - python.md
  - Report it:
      - verdicts.md
      - results.md
      - sharing.md
      - study.md
  - Look up:
      - reference.md
      - api.md
      - published.md
      - benchmarks.md
      - coming-from.md
      - architecture.md
      - contributing.md
