# For the Helm chart of prometheus-adapter. Each replica has a share of the queue, and sees all slots.
rules:
  external:
    - seriesQuery: tickwheel_queue_depth
      resources: { namespaced: false }
      metricsQuery: sum(<<.Series>>{<<.LabelMatchers>>}) or vector(0)
    - seriesQuery: tickwheel_slots_in_use
      resources: { namespaced: false }
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>}) or vector(0)
