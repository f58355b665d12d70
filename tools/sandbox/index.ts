import type { Check, Context, Extension, Hook, Host, Output, Proposal, Tool } from 'pipechat'
import { type CommandLine, getProtectedPaths, proposeCommand } from 'pipechat/kit'
import { describeAvailability, findWorkingMechanism, probeSandbox } from './availability.ts'
import type { CreateBackend } from './backend.ts'
import { createBubblewrapBackend } from './bubblewrap.ts'
import type { CommandAccess } from './policy-planner.ts'
import { Sandbox } from './sandbox.ts'
import { isWriteRestricted } from './scan.ts'
import { isHomeOrSystemRoot, readSettings } from './settings.ts'
import { INPUT_PATH } from './spill-mount.ts'

const NETWORK_PREVIEW =
  "It may use the network, this machine's servers and your package registry logins." +
  (process.platform === 'darwin' ? " That includes Unix sockets, such as Docker's, which bypass the sandbox." : '')
const BUBBLEWRAP_DETAILS = `ps, ss and /tmp are the sandbox's own. Piped input is stdin, and the file ${INPUT_PATH}.`
const SEATBELT_DETAILS =
  'Use $TMPDIR, not /tmp. Even localhost needs network. Background jobs end with the command. Piped input is stdin.'

/** Open sandboxes, by workspace path. */
const sandboxes = new Map<string, Sandbox>()
/** Promise of the most recent call. Each call awaits it, so that calls run sequentially. */
let queue: Promise<unknown> = Promise.resolve()

function closeSandbox(workspace: string, host: Host): void {
  for (const notice of sandboxes.get(workspace)?.backend.close() ?? []) host.warn(notice)
  sandboxes.delete(workspace)
}

function getOrCreateSandbox(createBackend: CreateBackend, context: Context): Sandbox {
  const { workspace } = context
  const existingSandbox = sandboxes.get(workspace)
  if (existingSandbox?.isReusable(context)) return existingSandbox
  closeSandbox(workspace, context)
  const sandbox = new Sandbox(createBackend, context)
  sandboxes.set(workspace, sandbox)
  context.onExit(() => closeSandbox(workspace, context))
  return sandbox
}

type SandboxArgs = { command: string; write?: boolean; network?: boolean; timeout?: number }
type SandboxCall = CommandLine & { access: CommandAccess }

/** Returns the reason why no policy can confine writes in this project, or `undefined` if they are confined. */
function getUnconfinedReason(context: Context): string | undefined {
  if (isWriteRestricted(context.projectRoot, true, context)) return 'An edit or write rule restricts the whole project.'
  return getProtectedPaths(context).unconfinedReason
}

async function proposeCall(
  { write, network = false, ...commandLine }: SandboxArgs,
  context: Context,
): Promise<Proposal<SandboxCall>> {
  const { workspace, projectRoot } = context
  const proposal = await proposeCommand('sandbox', commandLine, network ? 'network' : undefined)
  readSettings(context)
  const createProposal = (isWritable: boolean, details: string[]): Proposal<SandboxCall> => ({
    ...proposal,
    summary: network ? `[network] ${proposal.summary}` : proposal.summary,
    preview: [...(network ? [NETWORK_PREVIEW] : []), ...details].join(' ') || undefined,
    args: { ...proposal.args, access: { isWritable, hasNetwork: network } },
  })
  const readProposal = {
    ...createProposal(false, []),
    readOnly: !network,
    runsProgram: sandboxes.get(workspace)?.backend.hasWritingJobs,
  }
  if (isHomeOrSystemRoot(projectRoot)) {
    if (write) throw new Error(`The sandbox does not mount ${projectRoot}, so it cannot write there.`)
    return readProposal
  }
  if (write === false) return readProposal

  const unconfinedReason = getUnconfinedReason(context)
  const writeProposal = {
    ...createProposal(true, ['It may change files in the project.', ...(unconfinedReason ? [unconfinedReason] : [])]),
    ask: unconfinedReason !== undefined,
    runsProgram: true,
  }
  // Write access is implied where it costs no additional approval.
  const isWriteImplied = (): boolean => {
    const verdict = context.verdict('sandbox', writeProposal)
    return verdict === 'allow' || (verdict === 'ask' && context.verdict('sandbox', readProposal) === 'ask')
  }
  return write || network || isWriteImplied() ? writeProposal : readProposal
}

const createSandboxTool = (createBackend: CreateBackend, backendDetails: string): Tool<SandboxArgs, SandboxCall> => ({
  description: `Run a bash command confined to the project and toolchains: no secrets; .git and ~ are read-only. ${backendDetails}`,
  parameters: {
    type: 'object',
    properties: {
      command: { type: 'string' },
      write: { type: 'boolean', description: 'Lets it change the project; may ask' },
      network: { type: 'boolean', description: 'For installs; asks' },
      timeout: { type: 'number', description: 'Seconds' },
    },
    required: ['command'],
  },
  canBeReadOnly: true,
  confined: true,
  standsInFor: 'bash',
  readsFiles: true,
  pre: proposeCall,

  run({ access, ...commandLine }, context) {
    const result = queue.then((): Promise<Output> => {
      context.signal.throwIfAborted()
      return getOrCreateSandbox(createBackend, context).run(commandLine, access, context)
    })
    queue = result.catch(() => {})
    return result
  },
})

/** During the check of --until, a job could change a file that has been checked, or serve an outdated version of it. */
const terminateJobsHook: Hook<'answer'> = {
  hook: 'sandbox-jobs',
  on: 'answer',
  option: 'until',
  async run(_, { workspace, warn }) {
    if (await sandboxes.get(workspace)?.backend.terminateJobs?.())
      warn("The sandbox's background jobs were terminated before the check of --until.")
  },
}

const availabilityCheck: Check = { check: 'sandbox', run: describeAvailability }

export default async (host: Host): Promise<Extension[]> => {
  const mechanism = await findWorkingMechanism(host)
  if (!mechanism) return [availabilityCheck]
  if (mechanism.backend === 'bubblewrap')
    return [
      createSandboxTool(createBubblewrapBackend(mechanism.program), BUBBLEWRAP_DETAILS),
      terminateJobsHook,
      availabilityCheck,
    ]
  const { SeatbeltBackend } = await import('./seatbelt/backend.ts')
  const createBackend: CreateBackend = (options) => new SeatbeltBackend(options, () => probeSandbox(mechanism, host))
  return [createSandboxTool(createBackend, SEATBELT_DETAILS), availabilityCheck]
}
