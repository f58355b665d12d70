// Creates a tool for each script in a `tools/` directory. A script reads JSON from stdin and writes to stdout.
import type { Host, Tool } from 'pipechat'
import { endsOrAll, formatJsonLine, runProgram, type Script, toolsIn } from 'pipechat/kit'

const MAX_OUTPUT_MIB = 1

export default async function loadScriptTools(host: Host): Promise<Tool[]> {
  const tools: Tool[] = []
  for (const directory of host.folders('tools')) {
    for (const { file, script, problem } of await toolsIn(directory, host)) {
      if (problem) host.warn(`Skipped the script ${file}: ${problem}`)
      if (script) tools.push(createScriptTool(file, script))
    }
  }
  return tools
}

function createScriptTool(file: string, { interpreter: [command, ...args], timeout, ...definition }: Script): Tool {
  return {
    ...definition,
    source: file,
    async run(input, context) {
      const { workspace, signal, mask } = context
      // Spawn the interpreter directly, because the kernel rejects a `#!` line with a BOM or CRLF.
      const { stdout, stderr, failure } = await runProgram(
        { command, args: [...args, file], env: process.env, cwd: workspace },
        { input: formatJsonLine(input), seconds: timeout, signal, mask, maxOutputMiB: MAX_OUTPUT_MIB },
      )
      if (stderr) context.log(stderr)
      if (!failure) return endsOrAll(stdout, context)
      const report = [`${definition.name} ${failure}`, stderr, stdout].filter(Boolean).join('\n')
      throw new Error(endsOrAll(report, context))
    },
  }
}
