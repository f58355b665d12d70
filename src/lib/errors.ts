// User-facing errors, and helpers for caught errors.

/** The reason that a run stopped without an answer. The CLI maps each kind to an exit code. */
export type FailureKind = 'usage' | 'provider' | 'incomplete' | 'approval' | 'paused' | 'interrupted'

/** An error with a user-facing message that gives the cause and the fix. */
export class Failure extends Error {
  readonly kind: FailureKind
  /** Narrows `kind`: the output limit, the round limit, the model's refusal, or a conversation that does not exist. */
  reason?: 'length' | 'rounds' | 'refusal' | 'missing'

  constructor(kind: FailureKind, message: string, options?: ErrorOptions & Pick<Failure, 'reason'>) {
    super(message, options)
    this.kind = kind
    this.reason = options?.reason
  }
}

export const createUsageError = (message: string): Failure => new Failure('usage', message)

export const isSuspendedTurnError = (error: unknown): error is Failure =>
  error instanceof Failure && (error.kind === 'approval' || error.kind === 'paused')

const isStackOverflow = (error: unknown): boolean => error instanceof RangeError && error.message.includes('call stack')

/** Whether `error` indicates a bug rather than invalid input or a system failure. Only the runtime throws these. */
export const isProgrammingError = (error: unknown): boolean =>
  [TypeError, ReferenceError, RangeError].some((errorClass) => error instanceof errorClass) && !isStackOverflow(error)

export function messageOf(error: unknown): string {
  if (isStackOverflow(error)) return 'The input is nested too deeply.'
  return error instanceof Error ? (describeSystemError(error) ?? error.message) : String(error)
}

/** Explains the errors whose cause is the process's environment, not the operation that reports them. */
function describeSystemError({ code, syscall, message }: NodeJS.ErrnoException): string | undefined {
  if (code === 'EMFILE' || code === 'ENFILE')
    return `Too many open files (${code}). Raise the limit, as with "ulimit -n 1024".`
  if (code === 'ENOENT' && /cwd/.test(syscall ?? ''))
    return 'The working directory no longer exists. Change to an existing one, or run cd "$PWD" if it was recreated.'
  if (code === 'MODULE_NOT_FOUND' && /^Cannot find module '\.\/[\w-]+\.[\w-]{8}\.cjs'/.test(message))
    return 'chat was updated or removed while this process was running. Start it again; -c resumes the conversation.'
  if (syscall === 'mkdtemp' && message.includes(`'${process.env.TMPDIR}`))
    return `Cannot create a temporary directory: ${message}. Set TMPDIR to a writable directory.`
  return undefined
}

export const getErrorCode = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code

/** Returns the candidate of which `word` is probably a misspelling, or `undefined`. */
export async function findClosestMatch(word: string, candidates: string[]): Promise<string | undefined> {
  const { closest, distance } = await import('fastest-levenshtein')
  const lowercaseWord = word.toLowerCase()
  const getEditDistance = (candidate: string): number => distance(lowercaseWord, candidate.toLowerCase())
  const match = candidates.length > 0 ? closest(lowercaseWord, candidates) : undefined
  if (match && getEditDistance(match) <= Math.min(2, word.length / 3)) return match
  // A transposition has an edit distance of 2, which exceeds the threshold for a short word.
  const sortLetters = (text: string): string => [...text.toLowerCase()].sort().join('')
  return candidates.find(
    (candidate) => getEditDistance(candidate) === 2 && sortLetters(candidate) === sortLetters(word),
  )
}

export async function formatSuggestion(word: string, candidates: string[]): Promise<string> {
  const match = await findClosestMatch(word, candidates)
  return match ? ` Did you mean ${match}?` : ''
}

/** Returns the result of `callback`, or `undefined` if it throws. */
export function attempt<Result>(callback: () => Result): Result | undefined {
  try {
    return callback()
  } catch {
    return undefined
  }
}
