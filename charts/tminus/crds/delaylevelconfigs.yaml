# Generated from operator/src/api by `make crds`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: delaylevelconfigs.tminus.dev
spec:
  group: tminus.dev
  names:
    categories:
    - tminus
    kind: DelayLevelConfig
    plural: delaylevelconfigs
    shortNames:
    - dlc
    singular: delaylevelconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.revision
      name: Revision
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.delayLevels
      name: Levels
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A table of delay levels. Editing it rolls the Brokers that refer to it, and never moves a message that is already waiting.
        properties:
          spec:
            description: The levels, in one of their two forms, and perhaps delays for retries.
            properties:
              levels:
                description: 'The delay of each level, from level 1: whole numbers with the units ms, s, m, h or d, such as 30s or 1h30m. At most 256 levels of at most 366d.'
                items:
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - message: a level must be whole numbers with units, such as 90s or 1h30m
                    messageExpression: 'self.matches(r''^[\s\x{a0}\x{feff}]*$'') ? ''the level is empty'' : self.matches(r''-[0-9]'') ? ''the level is negative'' : self.matches(r''[0-9][\s\x{a0}\x{feff}]*([^\PLdDhHmMsS]|[dDhHsS]\pL|[mM][^\PLsS]|[mM][sS]\pL)'') ? ''the level has an unknown unit; use ms, s, m, h or d'' : self.matches(r''[0-9][\s\x{a0}\x{feff}]*M(\b|[0-9])'') ? ''the level has the unit M, which could mean months; write m for minutes'' : self.matches(r''[0-9]([\s\x{a0}\x{feff}]*(,|$)|[\s\x{a0}\x{feff}]+[0-9])'') ? ''the level has a number with no unit; use ms, s, m, h or d'' : self.matches(r''([mM][sS]|[sSmhHdD])([\s\x{a0}\x{feff}]|,)+[0-9]'') ? ''the level could be one level or several; join or separate its parts'' : ''a level must be whole numbers with units, such as 90s or 1h30m'''
                    rule: self.matches(r'^[\s\x{a0}\x{feff}]*([0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))+[\s\x{a0}\x{feff}]*$')
                  - message: the level is longer than 366d
                    rule: '!self.matches(r''^[\s\x{a0}\x{feff}]*([0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))+[\s\x{a0}\x{feff}]*$'') || !self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace('' '', '''').matches(''[1-9]([0-9]{3,}d|[0-9]{4,}h|[0-9]{6,}m([^s]|$)|[0-9]{8,}s|[0-9]{11,}ms)'') && [self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace('' '', '''').replace(''d'', ''ns'')].all(level, int(duration(level)) / 1000000 + int(duration(level)) % 1000000 * 86400000 <= 31622400000)'
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: the table has no levels
                  rule: size(self) > 0
              messageDelayLevel:
                description: 'The same table as one string, as RocketMQ''s broker.conf has it: "1s 5s 10s 30s 1m".'
                maxLength: 8192
                type: string
                x-kubernetes-validations:
                - message: a level must be whole numbers with units, such as 90s or 1h30m; from a broker.conf, take only what follows the =
                  messageExpression: 'self.matches(r''-[0-9]'') ? ''the level "'' + self.find(r''[^\s,]*(-[0-9])[^\s,]*'').trim() + ''" is negative'' : self.matches(r''[0-9][\s\x{a0}\x{feff}]*([^\PLdDhHmMsS]|[dDhHsS]\pL|[mM][^\PLsS]|[mM][sS]\pL)'') ? ''the level "'' + self.find(r''[^\s,]*([0-9][\s\x{a0}\x{feff}]*([^\PLdDhHmMsS]|[dDhHsS]\pL|[mM][^\PLsS]|[mM][sS]\pL))[^\s,]*'').trim() + ''" has an unknown unit; use ms, s, m, h or d'' : self.matches(r''[0-9][\s\x{a0}\x{feff}]*M(\b|[0-9])'') ? ''the level "'' + self.find(r''[^\s,]*([0-9][\s\x{a0}\x{feff}]*M(\b|[0-9]))[^\s,]*'').trim() + ''" has the unit M, which could mean months; write m for minutes'' : self.matches(r''[0-9]([\s\x{a0}\x{feff}]*(,|$)|[\s\x{a0}\x{feff}]+[0-9])'') ? ''the level "'' + self.find(r''[^\s,]*([0-9]([\s\x{a0}\x{feff}]*(,|$)|[\s\x{a0}\x{feff}]+[0-9]))[^\s,]*'').trim() + ''" has a number with no unit; use ms, s, m, h or d'' : ''a level must be whole numbers with units, such as 90s or 1h30m; from a broker.conf, take only what follows the ='''
                  rule: self.matches(r'^([\s\x{a0}\x{feff}]|,|[0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))*$')
                - message: the table has no levels
                  rule: '!self.matches(r''^([\s\x{a0}\x{feff}]|,|[0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))*$'') || self.matches(''[0-9]'')'
                - message: the table has more than 256 levels
                  rule: size(self.findAll(r'([0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))+')) <= 256
                - message: a level has more than 64 characters
                  rule: '!self.matches(r''^([\s\x{a0}\x{feff}]|,|[0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))*$'') || !self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace(''s '', ''s,'').replace(''m '', ''m,'').replace(''h '', ''h,'').replace(''d '', ''d,'').replace('' '', '''').matches(''[^,]{65}'')'
                - message: a level is longer than 366d
                  rule: '!self.matches(r''^([\s\x{a0}\x{feff}]|,|[0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))*$'') || !(!self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace(''s '', ''s,'').replace(''m '', ''m,'').replace(''h '', ''h,'').replace(''d '', ''d,'').replace('' '', '''').matches(''[^,]{65}'')) || !self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace(''s '', ''s,'').replace(''m '', ''m,'').replace(''h '', ''h,'').replace(''d '', ''d,'').replace('' '', '''').matches(''[1-9]([0-9]{3,}d|[0-9]{4,}h|[0-9]{6,}m([^s]|$)|[0-9]{8,}s|[0-9]{11,}ms)'') && self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace(''s '', ''s,'').replace(''m '', ''m,'').replace(''h '', ''h,'').replace(''d '', ''d,'').replace('' '', '''').replace(''d'', ''ns'').findAll(''[^,]+'').all(level, int(duration(level)) / 1000000 + int(duration(level)) % 1000000 * 86400000 <= 31622400000)'
              retryDelays:
                description: The wait before each retry of a message that its consumer fails, from the first; the last repeats. Written like levels. Without it the first retry waits for level 3, the second for level 4, and so on.
                items:
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - message: a retry delay must be whole numbers with units, such as 90s or 1h30m
                    messageExpression: 'self.matches(r''^[\s\x{a0}\x{feff}]*$'') ? ''the retry delay is empty'' : self.matches(r''-[0-9]'') ? ''the retry delay is negative'' : self.matches(r''[0-9][\s\x{a0}\x{feff}]*([^\PLdDhHmMsS]|[dDhHsS]\pL|[mM][^\PLsS]|[mM][sS]\pL)'') ? ''the retry delay has an unknown unit; use ms, s, m, h or d'' : self.matches(r''[0-9][\s\x{a0}\x{feff}]*M(\b|[0-9])'') ? ''the retry delay has the unit M, which could mean months; write m for minutes'' : self.matches(r''[0-9]([\s\x{a0}\x{feff}]*(,|$)|[\s\x{a0}\x{feff}]+[0-9])'') ? ''the retry delay has a number with no unit; use ms, s, m, h or d'' : self.matches(r''([mM][sS]|[sSmhHdD])([\s\x{a0}\x{feff}]|,)+[0-9]'') ? ''the retry delay could be one retry delay or several; join or separate its parts'' : ''a retry delay must be whole numbers with units, such as 90s or 1h30m'''
                    rule: self.matches(r'^[\s\x{a0}\x{feff}]*([0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))+[\s\x{a0}\x{feff}]*$')
                  - message: the retry delay is longer than 366d
                    rule: '!self.matches(r''^[\s\x{a0}\x{feff}]*([0-9]+[\s\x{a0}\x{feff}]*([mM][sS]|[sSmhHdD]))+[\s\x{a0}\x{feff}]*$'') || !self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace('' '', '''').matches(''[1-9]([0-9]{3,}d|[0-9]{4,}h|[0-9]{6,}m([^s]|$)|[0-9]{8,}s|[0-9]{11,}ms)'') && [self.lowerAscii().replace(''\t'', '' '').replace(''\n'', '' '').replace(''\f'', '' '').replace(''\r'', '' '').replace(''\u00a0'', '' '').replace(''\ufeff'', '' '').replace('' '', '''').replace(''d'', ''ns'')].all(level, int(duration(level)) / 1000000 + int(duration(level)) % 1000000 * 86400000 <= 31622400000)'
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: the table has no retry delays
                  rule: size(self) > 0
            type: object
            x-kubernetes-validations:
            - message: set exactly one of levels and messageDelayLevel
              rule: has(self.levels) != has(self.messageDelayLevel)
          status:
            description: How far the table has been rolled out.
            nullable: true
            properties:
              brokers:
                default: []
                description: The Brokers that refer to this table.
                items:
                  description: A Broker that uses the table.
                  properties:
                    name:
                      description: The Broker's name.
                      type: string
                    replicas:
                      default: []
                      description: The Broker's pods, with the revision that each reports running.
                      items:
                        description: A pod of a Broker that uses the table.
                        properties:
                          delayLevelsRevision:
                            description: The revision of the table that it reports running; absent while it does not answer.
                            nullable: true
                            type: string
                          name:
                            description: The pod's name.
                            type: string
                          ready:
                            description: Whether it serves clients.
                            type: boolean
                        required:
                        - name
                        - ready
                        type: object
                      type: array
                    upToDate:
                      description: Whether all its pods report running this revision.
                      type: boolean
                  required:
                  - name
                  - upToDate
                  type: object
                type: array
              conditions:
                default: []
                description: 'Ready: every pod of every Broker that refers to this table reports running it.'
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed. If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              delayLevels:
                description: The table in its canonical spelling, with any retry delays.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              revision:
                description: A hash of the table's values, so 60s and 1m give the same revision.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: DelayLevelConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
