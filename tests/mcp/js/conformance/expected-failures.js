// The scenarios that do not apply, each with its reason. docs/mcp.md says what is not relayed.

const because = (reason, names) => Object.fromEntries(names.map((name) => [name, reason]));

export const expectedFailures = {
  "2025-11-25": {
    ...because("Sampling would reach a model around the gate.", ["tools-call-sampling"]),
    ...because("Elicitation would reach a person around the gate.", [
      "tools-call-elicitation",
      "elicitation-sep1034-defaults",
      "elicitation-sep1330-enums",
    ]),
  },
  "2026-07-28": {
    ...because("Input requests would reach a model or a person around the gate.", [
      "input-required-result-basic-elicitation",
      "input-required-result-basic-list-roots",
      "input-required-result-basic-sampling",
      "input-required-result-capability-check",
      "input-required-result-ignore-extra-params",
      "input-required-result-missing-input-response",
      "input-required-result-multi-round",
      "input-required-result-multiple-input-requests",
      "input-required-result-non-tool-request",
      "input-required-result-request-state",
      "input-required-result-result-type",
      "input-required-result-tampered-state",
    ]),
    ...because("Tasks are an optional extension, which Wardkey does not declare.", [
      "tasks-capability-negotiation",
      "tasks-dispatch-and-envelope",
      "tasks-lifecycle",
      "tasks-mrtr-composition",
      "tasks-mrtr-input",
      "tasks-request-headers",
      "tasks-request-state-removal",
      "tasks-required-task-error",
      "tasks-status-notifications",
      "tasks-wire-fields",
    ]),
  },
};
