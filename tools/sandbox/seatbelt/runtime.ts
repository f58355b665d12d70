// The calls to @anthropic-ai/sandbox-runtime. Its main module would also load proxy servers, a TLS library and a schema
// validator, so the two modules that build a confined command are imported directly.
import { findOnPath, resolveSystemProgram } from '../programs.ts'
import type { AccessRules } from './access-rules.ts'

/** The environment of the unconfined shell that starts the sandbox. It must not find programs in the project. */
export const LAUNCHER_ENV = { PATH: '/usr/bin:/bin' }

export interface ConfinedCommand extends Disposable {
  argv: [program: string, ...args: string[]]
}

export const quoteWord = (word: string): string => `'${word.replaceAll("'", "'\\''")}'`

const buildRuntimeParameters = (command: string, rules: AccessRules) => ({
  command,
  binShell: resolveSystemProgram('bash'),
  needsNetworkRestriction: !rules.hasNetwork,
  readConfig: { denyOnly: [], literalDenyOnly: rules.deniedReads, literalAllowWithinDeny: rules.allowedReads },
  writeConfig: {
    allowOnly: [],
    denyWithinAllow: [],
    literalAllowOnly: rules.allowedWrites,
    literalDenyWithinAllow: rules.deniedWrites,
  },
  // On macOS, this gives access to the service that verifies TLS certificates.
  enableWeakerNetworkIsolation: rules.hasNetwork,
})

/** Uses Seatbelt on macOS, and the library's bubblewrap rules on Linux. Dispose of the result after it has exited. */
export async function confineCommand(command: string, rules: AccessRules): Promise<ConfinedCommand> {
  const parameters = buildRuntimeParameters(command, rules)
  if (process.platform === 'darwin') {
    const macos = await import('@anthropic-ai/sandbox-runtime/dist/sandbox/macos-sandbox-utils.js')
    return { argv: ['/bin/sh', '-c', `exec ${macos.wrapCommandWithSandboxMacOS(parameters)}`], [Symbol.dispose]() {} }
  }
  const linux = await import('@anthropic-ai/sandbox-runtime/dist/sandbox/linux-sandbox-utils.js')
  // The library's filter for Unix sockets is a native program, which the build does not include.
  const linuxParameters = { ...parameters, bwrapPath: findOnPath('bwrap'), allowAllUnixSockets: true }
  return {
    argv: ['/bin/sh', '-c', await linux.wrapCommandWithSandboxLinux(linuxParameters)],
    [Symbol.dispose]: () => linux.cleanupBwrapMountPoints(),
  }
}
