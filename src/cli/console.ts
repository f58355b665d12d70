// Console output from tool files and their libraries must not mix with the answer on stdout.

/** The console methods that write to stdout, and those that share their counters, timers or indentation. */
const REDIRECTED_METHODS = [
  ...(['log', 'info', 'debug', 'dir', 'dirxml', 'table', 'group', 'groupCollapsed', 'groupEnd'] as const),
  ...(['count', 'countReset', 'time', 'timeLog', 'timeEnd'] as const),
]

export function redirectConsoleToStderr(): void {
  let stderrConsole: Console | undefined
  for (const method of REDIRECTED_METHODS) {
    console[method] = (...args: unknown[]): void => {
      stderrConsole ??= new console.Console(process.stderr)
      Reflect.apply(stderrConsole[method], stderrConsole, args)
    }
  }
}
