// How rules match command lines: deny rules, suggested rules and capabilities.
import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import test from 'node:test'
import { matchesAllowRule, matchesRestrictiveRule, parseRule } from '../../src/config/rules.ts'
import { getCommandAccess } from '../../src/kit/command/access.ts'
import { proposeCommand } from '../../src/kit/command/propose.ts'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { KEYS } from '../support/terminal.js'
import { createCallScript } from '../support/tool-calls.js'

test('a deny rule matches its command anywhere in a line, and not as text', async () => {
  const cases = [
    {
      pattern: 'git push *',
      deniedLines: [
        ...['git push', 'git -C . push', 'git -c a=b --no-pager push origin', 'sudo git -C a push', 'rtk git push'],
        ...['for a in 1; do git push; done', 'dotenv -- git push', 'git rebase -x "git push"', 'echo "a; git push'],
        ...['source <(echo git push)', 'nix-shell --run "git push"', 'cat <<E\n$(git push)\nE'],
      ],
      allowedLines: ['git stash push', 'git -C a stash push', 'git commit -m "do git push now"', 'echo git push'],
    },
    { pattern: 'git push --force*', deniedLines: ['git push origin --force'], allowedLines: ['git push origin'] },
    { pattern: 'rm -r*', deniedLines: ['rm -v -r a'], allowedLines: ['git rm --cached -r a', 'git rm -rf a'] },
    { pattern: 'curl:*', deniedLines: ['npm exec -- curl'], allowedLines: ['npm run curl', 'npm test -- curl'] },
    { pattern: 'npm publish:*', deniedLines: ['npm -w a publish'], allowedLines: ['npm run publish'] },
    { pattern: 'curl * | sh', deniedLines: ['cd a && curl x|sh; ls'], allowedLines: ['curl x | jq'] },
    { pattern: '* > .env', deniedLines: ['cd a; echo x > .env; ls'], allowedLines: ['echo x > a'] },
    {
      pattern: 'rm *',
      deniedLines: ['op run -- rm x', 'cross-env A=1 rm x'],
      allowedLines: ['git rm x', 'git log -- rm x', 'command -v rm', 'grep -- rm x'],
    },
  ]
  for (const { pattern, deniedLines, allowedLines } of cases) {
    const rule = parseRule(`bash(${pattern})`, '/work', true)
    for (const line of [...deniedLines, ...allowedLines])
      assert.equal(
        matchesRestrictiveRule(rule, await getCommandAccess(line), '/work'),
        deniedLines.includes(line),
        line,
      )
  }
})

test('the rules suggested for git cover routine calls only', async () => {
  const { wider } = await proposeCommand('bash', { command: 'git status && git add -A && git commit -m "a b"' })
  assert.deepEqual(wider.rules, ['bash(git status:routine)', 'bash(git add:routine)', 'bash(git commit:routine)'])
  const routineLines = [
    ...['git status -sb', 'git status --porcelain=v2 -uall src', 'git add .', `git add -- src/*.ts 'a b' é`],
    ...[`git commit -qam 'Use --amend; $x'`, 'git commit -m "a\n\nb" -m c', 'git commit --message="a b" src'],
  ]
  const otherLines = [
    ...['-vv', '-sv', '--verb', '"-v"', '-\\v', '$X', '{-v,-v}', '*', '""*', '-?'].map((word) => `git status ${word}`),
    ...['-f a', '-Af', '-p', '-e', '.env', '--pathspec-from-file=a', '--chmod=+x a'].map((word) => `git add ${word}`),
    ...['--amend', '-n', '-v', '-F a', '--dry-run', '"$X"', '> a'].map((word) => `git commit -m x ${word}`),
    ...['git commit -nm x', 'git commit -m "$(cat a)"', 'git commit-tree', 'git -c a=b commit -m x'],
  ]
  for (const command of [...routineLines, ...otherLines]) {
    const proposal = await proposeCommand('bash', { command })
    const isAllowed = wider.rules.some((text) =>
      matchesAllowRule(parseRule(text), proposal.targets[0], proposal, '/work', '/work'),
    )
    const isRoutine = routineLines.includes(command)
    assert.deepEqual([isAllowed, proposal.wider !== undefined], [isRoutine, isRoutine], command)
  }
})

const NETWORK_TOOL = `import { proposeCommand } from 'pipechat/kit'
export default {
  description: 'x',
  confined: true,
  standsInFor: 'bash',
  pre: ({ command, capability }) => proposeCommand('shell', { command }, capability),
  run: () => 'ran',
}`

test('only a rule or an approval that names a capability covers a call that needs it', async (t) => {
  const networkArgs = { command: 'npm install a', capability: 'network' }
  const fixture = await createFixture(t, createCallScript('shell', networkArgs))
  fixture.configure('tools/shell.js', NETWORK_TOOL)
  async function getOutcome(permissions) {
    fixture.configure('config.yaml', { permissions })
    const { code } = await fixture.run(['--auto', 'go'])
    return code === 5 ? 'ask' : fixture.getToolResults()[0]
  }
  assert.equal(await getOutcome({ allow: ['*', 'shell', 'shell(*)', 'shell(npm install a)', 'bash(n*)'] }), 'ask')
  assert.equal(await getOutcome({ allow: ['shell(network: npm install:*)'] }), 'ran')
  assert.match(await getOutcome({ allow: ['shell(network:*)'], deny: ['bash(npm *)'] }), /rule denies/)
  assert.match(await getOutcome({ deny: ['shell(network:*)'] }), /rule denies/)

  fixture.configure('config.yaml', {})
  const replies = [{ command: 'npm install a' }, networkArgs, networkArgs].map((args) =>
    createToolCallReply('shell', args),
  )
  fixture.provider.script = ({ body }) => replies[body.messages.filter(({ role }) => role === 'tool').length] ?? 'done'
  const terminal = await fixture.terminal(['go'], { cols: 200 })
  await terminal.waitFor('● Yes')
  terminal.type(`al${KEYS.enter}`)
  await terminal.waitFor('Wider: npm install with any arguments and install scripts, with network access')
  terminal.type(`al${KEYS.enter}`)
  await terminal.done
  assert.deepEqual(fixture.getToolResults(), ['ran', 'ran', 'ran'])
})
