import type { Tool } from 'pipechat'
import {
  COMMAND_SECONDS,
  type CommandLine,
  proposeCommand,
  runCommand,
  type Shell,
  startProcess,
  UNATTENDED,
} from 'pipechat/kit'

export default {
  description:
    'Run a command in a new bash in the workspace, with no stdin or terminal. Returns stdout and stderr together.',
  parameters: {
    type: 'object',
    properties: {
      command: { type: 'string' },
      timeout: { type: 'number', description: `Seconds, default ${COMMAND_SECONDS}` },
    },
    required: ['command'],
  },
  readsFiles: true,

  pre: async (args) => ({ ...(await proposeCommand('bash', args)), runsProgram: true }),

  run(commandLine, context) {
    const { workspace } = context
    const startShell: Shell['start'] = async (pipe) => {
      const [program = '', ...args] = [...pipe.wrapper, 'bash', '-c', '--', commandLine.command]
      const shell = await startProcess(program, args, {
        cwd: workspace,
        env: { ...process.env, ...UNATTENDED },
        stdio: pipe.stdio,
        keepBackground: true,
        host: context,
      }).catch((error) => {
        throw new Error(`Could not start bash in ${workspace}: ${error.code ?? error.message}.`)
      })
      pipe.attach?.(shell.child.stdout)
      return shell
    }
    return runCommand(commandLine, { start: startShell }, context)
  },
} satisfies Tool<{ command: string; timeout?: number }, CommandLine>
