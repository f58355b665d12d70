// In the library, console output from tools goes to stderr. The embedding program's console is unaffected.
import { AsyncLocalStorage } from 'node:async_hooks'

const isRedirected = new AsyncLocalStorage<boolean>()
let isInstalled = false

/** The global console reads `_stdout` on each write, so none of its methods has to be replaced. */
function installStreamSelector(): void {
  const descriptor = Object.getOwnPropertyDescriptor(console, '_stdout')
  if (!descriptor?.get) return
  Object.defineProperty(console, '_stdout', {
    ...descriptor,
    get: () => (isRedirected.getStore() ? process.stderr : descriptor.get?.call(console)),
  })
}

/** Redirects the console output of `callback`, and of any asynchronous work that it starts, to stderr. */
export function runWithStderrConsole<Result>(callback: () => Result): Result {
  if (!isInstalled) installStreamSelector()
  isInstalled = true
  return isRedirected.run(true, callback)
}

export const runWithNormalConsole = <Result>(callback: () => Result): Result => isRedirected.run(false, callback)

/** Returns a wrapper in which `callback` has the normal console, wherever it is called from. */
export const bindNormalConsole =
  <Args extends unknown[], Result>(callback: (...args: Args) => Result) =>
  (...args: Args): Result =>
    runWithNormalConsole(() => callback(...args))

/** Like `bindNormalConsole`, for every method of `object`. */
export function bindMethodsToNormalConsole<Target extends object>(object: Target): Target {
  // The target is a copy, because a proxy cannot return another value for a frozen property.
  return new Proxy(
    { ...object },
    {
      get(_, key) {
        const value: unknown = Reflect.get(object, key)
        return typeof value === 'function' ? bindNormalConsole(value.bind(object)) : value
      },
    },
  )
}

/** Yields the values of `generator`, and runs each of its steps through `runStep`, which selects the console. */
export async function* iterateWithConsole<Value>(
  generator: AsyncGenerator<Value>,
  runStep: typeof runWithStderrConsole,
): AsyncGenerator<Value> {
  try {
    for (;;) {
      const step = await runStep(() => generator.next())
      if (step.done) return
      yield step.value
    }
  } finally {
    await runStep(() => generator.return(undefined))
  }
}
