# Generated from the types in barrier-kube by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: barriers.jobset-barrier.dev
spec:
  group: jobset-barrier.dev
  names:
    kind: Barrier
    plural: barriers
    singular: barrier
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.arrived
      name: Arrived
      type: integer
    - jsonPath: .status.expected
      name: Expected
      type: integer
    - jsonPath: .status.spares.ready
      name: Spares
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How far the start of the JobSet of the same name has come.
        properties:
          spec:
            properties:
              override:
                description: >-
                  An operator's order to end one round. `kubectl barrier release` and `abort` set
                  it.
                nullable: true
                properties:
                  action:
                    enum:
                    - Release
                    - Abort
                    type: string
                  gang:
                    description: As in status.gangs.
                    type: string
                  note:
                    default: ""
                    description: Who gives it and why, in their own words, for the Event.
                    maxLength: 500
                    type: string
                  round:
                    description: It has no effect on any other round.
                    format: int64
                    type: integer
                required:
                - action
                - gang
                - round
                type: object
              restart:
                description: >-
                  An operator's order to restart a gang in place. `kubectl barrier restart` sets
                  it.
                nullable: true
                properties:
                  avoid:
                    description: >-
                      Nodes that the JobSet is to leave and avoid. One that has none of its pods is
                      passed over.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  gang:
                    description: As in status.gangs.
                    type: string
                  newPods:
                    description: Replace all the gang's pods too.
                    type: boolean
                  note:
                    default: ""
                    description: Who gives it and why, in their own words, for the Event.
                    maxLength: 500
                    type: string
                  round:
                    description: The round to stop. It has no effect on any other.
                    format: int64
                    type: integer
                required:
                - gang
                - round
                type: object
            type: object
          status:
            nullable: true
            properties:
              account:
                description: >-
                  It changes only when the state does, so add the time since countedAt. `kubectl
                  barrier history -o json` does that.
                nullable: true
                properties:
                  acceleratorMilliseconds:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: Of the last of those.
                    type: object
                  accelerators:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: Those that its pods have had since then, by the state that they count for.
                    type: object
                  cause:
                    description: Why the last of those has lost time, and why it had to start.
                    type: string
                  countedAt:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  earlierRounds:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: The rounds that are no longer listed, by their outcome.
                    type: object
                  rounds:
                    description: The last 400, the oldest first. Round 0 is the time before the first.
                    items:
                      description: From a round's release, or its failure before one, to the next round's.
                      properties:
                        gang:
                          description: Empty if the JobSet has one gang.
                          type: string
                        milliseconds:
                          additionalProperties:
                            format: int64
                            type: integer
                          default: {}
                          type: object
                        outcome:
                          description: Like CommandFailed, NoProgress, Evicted or Completed. Empty while it runs.
                          type: string
                        round:
                          format: int64
                          type: integer
                      required:
                      - round
                      type: object
                    type: array
                  startCause:
                    type: string
                  state:
                    description: |-
                      Since then: Queued, WaitingForNodes, Pulling, Held, Starting, Running, Hung, Stopping, Suspended or Unrecorded.
                      Empty once the JobSet has ended. Later releases may add states.
                    type: string
                  totals:
                    description: Of the whole life before the last of those.
                    items:
                      properties:
                        acceleratorMilliseconds:
                          format: int64
                          type: integer
                        cause:
                          description: Start, or the outcome of a round. Empty for time that is not lost.
                          type: string
                        milliseconds:
                          format: int64
                          type: integer
                        state:
                          type: string
                      required:
                      - acceleratorMilliseconds
                      - milliseconds
                      - state
                      type: object
                    type: array
                required:
                - cause
                - countedAt
                - rounds
                - startCause
                type: object
              admission:
                description: How the queue treats the JobSet. Absent if its pods have no scheduling gate.
                nullable: true
                properties:
                  admitted:
                    description: Its pods may be scheduled.
                    type: boolean
                  message:
                    default: ""
                    description: What it lacks, or who queues it instead.
                    type: string
                  policy:
                    description: "The policy in force: ordered, strict or off."
                    type: string
                  position:
                    description: >-
                      While it does not fit, its place among the JobSets that want the same nodes.
                      The first is 1.
                    format: int32
                    nullable: true
                    type: integer
                  waitsFor:
                    description: The JobSet that it is delayed for, as NAMESPACE/NAME, or "another namespace".
                    nullable: true
                    type: string
                  yields:
                    default: 0
                    description: How often it has given its nodes or quota back.
                    format: int32
                    type: integer
                required:
                - admitted
                - policy
                type: object
              arrived:
                description: Seats that are filled, in all gangs. After a release, those that are not lost.
                format: int32
                type: integer
              avoidedNodes:
                description: At most 64 for a failed check, beside those that the history points to.
                items:
                  description: A node that this JobSet's new pods keep off where they can.
                  properties:
                    at:
                      description: The last of those.
                      format: date-time
                      type: string
                    failures:
                      format: int32
                      type: integer
                    hasNoWayOut:
                      description: That pod would find no other node.
                      type: boolean
                    isInUse:
                      description: A pod of the JobSet is on it.
                      type: boolean
                    message:
                      default: ""
                      description: For a check, with its last lines.
                      type: string
                    name:
                      type: string
                    reason:
                      description: >-
                        PreflightFailed, FirstToFail, ExitCode, Operator, Condition or Unschedulable.
                        Later releases may add reasons.
                      type: string
                    replicatedJob:
                      description: The ReplicatedJob whose preflight check it failed.
                      type: string
                  required:
                  - at
                  - failures
                  - name
                  - reason
                  type: object
                type: array
              conditions:
                default: []
                description: |-
                  Released is true while no gang waits. Healthy appears with the first release, and is false from the loss
                  of a pod until its gang is whole again. JobSetEnded appears with the last update.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
              domains:
                description: The domains that its slices have. At most 256 are listed.
                items:
                  description: The nodes whose label `key` has this value.
                  properties:
                    key:
                      type: string
                    owner:
                      description: A slice, like workers-0, or "jobset".
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - owner
                  - value
                  type: object
                type: array
              expected:
                description: Seats that must be filled, in all gangs.
                format: int32
                type: integer
              gangs:
                default: []
                description: One for each stage of the JobSet.
                items:
                  description: The pods that start together.
                  properties:
                    arrived:
                      format: int32
                      type: integer
                    error:
                      description: An error that keeps a seat empty, and that waiting is unlikely to mend.
                      nullable: true
                      properties:
                        cause:
                          description: Like ImageError.
                          type: string
                        message:
                          default: ""
                          type: string
                        paused:
                          description: Its clock stands since then, as the pod has gone or is pulling again.
                          format: date-time
                          nullable: true
                          type: string
                        pod:
                          description: Empty if the seat has no pod.
                          type: string
                        since:
                          description: When it began, moved on by the length of each pause.
                          format: date-time
                          type: string
                        slice:
                          type: string
                      required:
                      - cause
                      - since
                      - slice
                      type: object
                    expected:
                      format: int32
                      type: integer
                    lost:
                      description: Which pod it has lost and how, until it is whole again.
                      type: string
                    message:
                      default: ""
                      type: string
                    missing:
                      description: Why seats are empty, the most first. At most 12 are listed.
                      items:
                        description: Seats that are empty for the same reason.
                        properties:
                          cause:
                            description: Like Unschedulable. Later releases may add causes.
                            type: string
                          message:
                            default: ""
                            description: About that pod, in Kubernetes' words where it has any.
                            type: string
                          pod:
                            description: One of their pods, if they have any.
                            type: string
                          seats:
                            format: int32
                            type: integer
                          sliceCount:
                            description: How many slices they are in.
                            format: int32
                            type: integer
                          slices:
                            description: The first few slices that they are in.
                            items:
                              type: string
                            type: array
                        required:
                        - cause
                        - seats
                        - sliceCount
                        - slices
                        type: object
                      type: array
                    name:
                      description: The name of its first ReplicatedJob.
                      type: string
                    phase:
                      enum:
                      - Queued
                      - Waiting
                      - Released
                      - Suspended
                      - Failed
                      - Finished
                      type: string
                    replicatedJobs:
                      items:
                        type: string
                      type: array
                    round:
                      description: The round that is awaited, or else the last that ended. The first is 1.
                      format: int64
                      type: integer
                    slices:
                      description: One for each slice. If the JobSet has more than 256, neighbours share one.
                      items:
                        properties:
                          expected:
                            format: int32
                            type: integer
                          milestones:
                            description: |-
                              When its last pod reached the scheduler, then got a node, then arrived, as far as it has come.
                              In milliseconds from timeline.began.
                            items:
                              format: int64
                              type: integer
                            type: array
                          missing:
                            additionalProperties:
                              format: int32
                              type: integer
                            description: Empty seats, by cause.
                            type: object
                          name:
                            description: Like workers-3, or workers-0..workers-31.
                            type: string
                        required:
                        - expected
                        - name
                        type: object
                      type: array
                    timeline:
                      description: The course of the round in `round`, as the coordinator saw it.
                      nullable: true
                      properties:
                        acceleratorMilliseconds:
                          description: >-
                            The accelerator time spent held, up to countedAt. It has grown at the rate of
                            heldAccelerators since.
                          format: int64
                          type: integer
                        began:
                          description: MicroTime is version of Time with microsecond level precision.
                          format: date-time
                          type: string
                        countedAt:
                          description: MicroTime is version of Time with microsecond level precision.
                          format: date-time
                          type: string
                        ended:
                          description: MicroTime is version of Time with microsecond level precision.
                          format: date-time
                          nullable: true
                          type: string
                        heldAccelerators:
                          description: The accelerators of the pods that are held now.
                          format: int64
                          type: integer
                        lastToArrive:
                          description: The pod that arrived last, once the round has ended.
                          type: string
                      required:
                      - acceleratorMilliseconds
                      - began
                      - countedAt
                      - heldAccelerators
                      type: object
                    waitingSince:
                      description: >-
                        The open round's first arrival, or the start of an agent that never connected.
                        A timeout counts from it.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - arrived
                  - expected
                  - name
                  - phase
                  - replicatedJobs
                  - round
                  type: object
                type: array
              history:
                description: The last 20 rounds, the oldest first.
                items:
                  description: >-
                    One round of one gang. A gang that becomes whole again with no new round gets
                    another entry of the same number.
                  properties:
                    attempt:
                      description: How often the JobSet had been restarted.
                      format: int32
                      type: integer
                    ended:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    gang:
                      type: string
                    hang:
                      description: Where the processes of a hung gang stood.
                      nullable: true
                      properties:
                        since:
                          description: The gang's last progress.
                          format: date-time
                          type: string
                        stacks:
                          description: The most common first, and then the rarest. At most 4 are listed.
                          items:
                            description: The processes that have one stack.
                            properties:
                              count:
                                format: uint32
                                minimum: 0.0
                                type: integer
                              frames:
                                description: The innermost first.
                                type: string
                              processes:
                                description: The first three.
                                items:
                                  properties:
                                    node:
                                      type: string
                                    pod:
                                      type: string
                                    rank:
                                      description: The one that a launcher has given it, or else its pod's.
                                      format: uint32
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                  required:
                                  - node
                                  - pod
                                  type: object
                                type: array
                            required:
                            - count
                            - frames
                            - processes
                            type: object
                          type: array
                        unlisted:
                          description: How many processes have a stack that is not listed.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      required:
                      - since
                      - unlisted
                      type: object
                    hasMoreKilled:
                      description: There are more of those than are listed.
                      type: boolean
                    hasMoreSuspects:
                      description: There are more suspects than are listed.
                      type: boolean
                    killed:
                      description: >-
                        The pods whose agents sent SIGKILL to end this round, so that a checkpoint may
                        be missing. At most 4 are listed.
                      items:
                        type: string
                      type: array
                    message:
                      type: string
                    outcome:
                      description: >-
                        Why it ended, like PodLost, TimedOut or Completed. Empty while it runs. Later
                        releases may add outcomes.
                      type: string
                    released:
                      description: Absent if it failed before a release.
                      format: date-time
                      nullable: true
                      type: string
                    remedy:
                      description: >-
                        What was done to run the gang again. Absent where that is left to the Job or
                        the JobSet.
                      nullable: true
                      properties:
                        message:
                          default: ""
                          type: string
                        nodes:
                          description: The nodes that the gang leaves.
                          items:
                            type: string
                          type: array
                        reason:
                          description: Why, like FailedAtOnce or BadNode. Later releases may add reasons.
                          type: string
                        retries:
                          description: "Under rejoin: gang, how much of the backoffLimit this attempt has spent."
                          format: uint32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        step:
                          description: Restart, NewPods, OtherNode or FailurePolicy. Later releases may add steps.
                          type: string
                      required:
                      - reason
                      - step
                      type: object
                    round:
                      format: int64
                      type: integer
                    spares:
                      description: >-
                        The nodes or domains that spares gave to the gang after this round. At most 4
                        are listed.
                      items:
                        type: string
                      type: array
                    suspects:
                      description: >-
                        The pods that may have failed first. If there is only one, it did. After a
                        hang, those whose stacks differ from most. At most 4 are listed.
                      items:
                        description: A released pod that has failed or is gone.
                        properties:
                          at:
                            description: >-
                              Time is a wrapper around time.Time which supports correct marshaling to YAML
                              and JSON.  Wrappers are provided for many of the factory methods that the time
                              package offers.
                            format: date-time
                            type: string
                          cause:
                            description: >-
                              Exited, OutOfMemory, Evicted, Preempted, NodeNotReady, Deleted or Silent. Later
                              releases may add causes.
                            type: string
                          exitCode:
                            format: int32
                            nullable: true
                            type: integer
                          message:
                            default: ""
                            description: What happened to it, to follow its name.
                            type: string
                          node:
                            default: ""
                            type: string
                          pod:
                            default: ""
                            description: Empty if it went while no coordinator ran.
                            type: string
                          rank:
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          terminationMessage:
                            description: >-
                              The end of its container's termination message. For a supervised command, the
                              Python exception that ended it, or the end of its output.
                            type: string
                        required:
                        - at
                        - cause
                        type: object
                      type: array
                    waitedMilliseconds:
                      description: From its first arrival to its release or its failure, if that is known.
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - attempt
                  - gang
                  - round
                  type: object
                type: array
              message:
                default: ""
                description: What the phase is due to.
                type: string
              obeyed:
                description: The last spec.override that ended a round.
                nullable: true
                properties:
                  action:
                    enum:
                    - Release
                    - Abort
                    type: string
                  gang:
                    description: As in status.gangs.
                    type: string
                  note:
                    default: ""
                    description: Who gives it and why, in their own words, for the Event.
                    maxLength: 500
                    type: string
                  round:
                    description: It has no effect on any other round.
                    format: int64
                    type: integer
                required:
                - action
                - gang
                - round
                type: object
              phase:
                enum:
                - Queued
                - Waiting
                - Released
                - Suspended
                - Failed
                - Finished
                type: string
              spares:
                description: Pods, or slices under exclusive-topology.
                nullable: true
                properties:
                  accelerators:
                    description: Of all that have nodes.
                    format: int64
                    type: integer
                  ready:
                    description: Those that have their nodes and images, and have passed the preflight check.
                    format: int32
                    type: integer
                  wanted:
                    format: int32
                    type: integer
                required:
                - accelerators
                - ready
                - wanted
                type: object
            required:
            - arrived
            - expected
            - phase
            type: object
        required:
        - spec
        title: Barrier
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: barrierrecords.jobset-barrier.dev
spec:
  group: jobset-barrier.dev
  names:
    kind: BarrierRecord
    plural: barrierrecords
    singular: barrierrecord
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Who was released, kept so that a new coordinator honours it. For the
          coordinator's use alone.
        properties:
          spec:
            properties:
              data:
                default: ""
                description: Empty until a round has ended.
                type: string
              epoch:
                description: The term of the leader that may write it.
                format: int64
                type: integer
            required:
            - epoch
            type: object
        required:
        - spec
        title: BarrierRecord
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: barrierledgers.jobset-barrier.dev
spec:
  group: jobset-barrier.dev
  names:
    kind: BarrierLedger
    plural: barrierledgers
    singular: barrierledger
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Which JobSets are admitted, and the domains that they own. Only the coordinator
          writes it.
        properties:
          spec:
            properties:
              epoch:
                description: The term of the leader that may write it.
                format: int64
                type: integer
              jobSets:
                default: []
                items:
                  properties:
                    admitted:
                      default: false
                      type: boolean
                    claims:
                      items:
                        properties:
                          key:
                            type: string
                          owner:
                            type: string
                          since:
                            description: In seconds since the Unix epoch.
                            format: int64
                            type: integer
                          value:
                            type: string
                        required:
                        - key
                        - owner
                        - since
                        - value
                        type: object
                      type: array
                    hasRun:
                      default: false
                      type: boolean
                    lastYield:
                      nullable: true
                      properties:
                        at:
                          description: In seconds since the Unix epoch.
                          format: int64
                          type: integer
                        backsOff:
                          description: It yielded to nobody, and has yet to try afresh.
                          type: boolean
                        number:
                          description: Counts the JobSet's yields from 1.
                          format: int64
                          type: integer
                        waitsFor:
                          description: The UID of the JobSet that it yielded to, while it waits for that.
                          nullable: true
                          type: string
                      required:
                      - at
                      - number
                      type: object
                    name:
                      description: NAMESPACE/NAME, for people.
                      type: string
                    parked:
                      description: >-
                        Since when its Jobs have been kept from taking quota, in seconds since the Unix
                        epoch.
                      format: int64
                      nullable: true
                      type: integer
                    priority:
                      description: That of its pods, unless it is 0.
                      format: int32
                      nullable: true
                      type: integer
                    uid:
                      type: string
                  required:
                  - name
                  - uid
                  type: object
                type: array
              version:
                description: Of this format.
                format: int32
                type: integer
            required:
            - epoch
            - version
            type: object
        required:
        - spec
        title: BarrierLedger
        type: object
    served: true
    storage: true
