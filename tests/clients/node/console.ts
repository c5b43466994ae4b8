// Uses the console as a person would: console.js URL [SCREENSHOT]. The test that runs it has sent the messages.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';

async function main(url: string, screenshot?: string): Promise<void> {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium']).toString().trim();
  const browser = await chromium.launch({ executablePath, args: ['--no-proxy-server', '--disable-background-networking'] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  const faults: string[] = [];
  page.on('pageerror', error => faults.push(`${error}`));
  page.on('console', message => message.type() === 'error' && faults.push(message.text()));
  page.on('request', request => request.url().startsWith(url) || faults.push(`it fetched ${request.url()}`));
  const shows = (place: string, text: string | RegExp) => page.locator(place).filter({ hasText: text }).first().waitFor();
  const find = async (text: string) => {
    await page.getByLabel('A key or a message id').fill(text);
    await page.getByRole('button', { name: 'Find' }).click();
    await shows('#found h2', text);
  };

  await page.goto(url);
  await shows('#tiles', 'On time');
  await shows('#timeline', /[1-9][\d,]* in all/);
  await shows('#lateness', '99% within');
  await shows('#shards', 'shop-0');
  await shows('#groups', 'stock');
  await shows('#space', /orders.*KiB.*stock \(/);
  await shows('#levels', '30m');
  await page.getByLabel('How far ahead').selectOption('86400000');
  await shows('#timeline', 'in 24m');
  await page.getByLabel('How far ahead').selectOption('3600000');
  await shows('#timeline', 'in 1m.');

  await find('<b>key</b>');
  await shows('#found td', '<img src=x onerror=alert(1)>');
  assert.equal(await page.locator('#found img, #found td i, #found h2 b').count(), 0);
  await find('no-such-key');
  await shows('#found', 'Nothing in');
  await find('order-7');
  await shows('#found td', 'cancelled');
  await find('order-42');
  await find(await page.locator('#found td code').first().innerText());
  await shows('#found td', 'order-42');
  await find('order-42');
  await shows('#found td', 'pending');
  await shows('#found td', /in 2\dm/);
  if (screenshot) await page.screenshot({ path: screenshot, fullPage: true });

  await page.setViewportSize({ width: 380, height: 700 });
  assert.ok(await page.evaluate('document.documentElement.scrollWidth <= innerWidth'), 'it is wider than a phone');
  assert.deepEqual(faults, []);
  await page.route('**/console/overview*', route => route.abort());
  await shows('#problem', 'These figures are old');
  await browser.close();
}

main(process.argv[2], process.argv[3]).catch(error => {
  console.error(error);
  process.exit(1);
});
