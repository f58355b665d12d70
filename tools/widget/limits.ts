// Resource limits that prevent a component from hanging or exhausting memory, and `WidgetError`.

export const LIMITS = {
  sourceBytes: 100_000,
  /** Maximum nesting depth of lists in the source. */
  nesting: 100,
  /** Maximum evaluation steps per key press, tick or render. */
  steps: 1_000_000,
  /** Maximum evaluation depth. */
  depth: 1000,
  /** Maximum length of one string or list, and of the JSON result. */
  length: 100_000,
  /** Maximum total of characters and items across all variables. */
  state: 1_000_000,
  /** Maximum argument count of a builtin call. Arguments are passed on the call stack. */
  arguments: 5000,
  lines: 5000,
  timers: 100,
}

export interface SourceLocation {
  file: string
  line: number
  column: number
}

export class WidgetError extends Error {
  readonly location?: SourceLocation

  constructor(message: string, location?: SourceLocation) {
    super(location ? `${location.file}, line ${location.line}, column ${location.column}: ${message}` : message)
    this.location = location
  }
}

// Evaluation is synchronous, so all components can share these counters.
let stepCount = 0
let currentDepth = 0

/** Resets the step count, then runs `callback`. */
export function runWithStepBudget<Result>(callback: () => Result): Result {
  stepCount = 0
  return callback()
}

export function consumeSteps(count: number): void {
  stepCount += count
  if (stepCount > LIMITS.steps)
    throw new WidgetError(`more than ${LIMITS.steps} steps for one key press, tick or render`)
}

/** Runs `callback` one evaluation level deeper. Adds `location` to a `WidgetError` that has none. */
export function runNested<Argument, Result>(
  callback: (argument: Argument) => Result,
  argument: Argument,
  location?: SourceLocation,
): Result {
  try {
    currentDepth++
    consumeSteps(1)
    if (currentDepth > LIMITS.depth)
      throw new WidgetError(`more than ${LIMITS.depth} levels deep; check for infinite recursion`)
    return callback(argument)
  } catch (error) {
    throw location && error instanceof WidgetError && !error.location ? new WidgetError(error.message, location) : error
  } finally {
    currentDepth--
  }
}

/** Throws if `length` exceeds the limit, and consumes steps for it. Call before allocating a string or list. */
export function checkAllocation(length: number): void {
  if (length > LIMITS.length)
    throw new WidgetError(`string or list length ${length} exceeds the limit of ${LIMITS.length}`)
  // Copying is much cheaper than evaluating.
  consumeSteps(length / 16)
}
